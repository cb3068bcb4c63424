// Notices a libtorch op that writes to memory which a call in flight uses.
//
// It looks at ops as they are dispatched, not at the data, so the timing of the call does not
// matter. A tensor's version counter would not do: all views of a buffer share one.
#pragma once

#include "harness/torch/request.h"

namespace ranktest::internal {

// While one exists, the thread's ops are the backend's own work, and no concern of the watch.
class BackendAtWork {
 public:
  BackendAtWork();
  BackendAtWork(const BackendAtWork&) = delete;
  BackendAtWork& operator=(const BackendAtWork&) = delete;
  ~BackendAtWork();
};

// True on Gloo's workers, and within a BackendAtWork.
bool IsBackendThread();

// From now on, and until the call ends, writes to the request's tensors are reported. `member` is
// the caller's rank within the group.
void WatchTensors(const Call& call, const Request& request, int member, bool unknown_backend);

}  // namespace ranktest::internal
