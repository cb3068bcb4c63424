// Notices a libtorch op that writes to memory which a call in flight uses.
//
// It looks at ops as they are dispatched, not at the data, so the timing of the call does not
// matter. A tensor's version counter would not do: all views of a buffer share one.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>

#include <ATen/record_function.h>

#include "harness/rank/context.h"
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

class WriteWatch {
 public:
  // The rank's.
  static WriteWatch& Get();

  // The call is in flight until End(). Calls of one group run in order; one that writes what a
  // call of another group uses is reported here.
  void Begin(const Call& call, const Request& request, int group_rank);
  // The test has taken the call's future, and ranktest cannot see it wait for that.
  void EndWith(std::uint64_t number, FuturePointer future);
  void End(std::uint64_t number);

 private:
  struct Flight {
    Call call;
    Footprint footprint;
    Tensors held;  // So that the memory is not given to another tensor meanwhile.
    FuturePointer future;
  };

  WriteWatch();
  void OnOp(const at::RecordFunction& op);
  template <typename Predicate>
  void Accuse(const std::string& writer, Predicate is_hit);

  std::mutex mutex_;
  std::map<std::uint64_t, Flight> flights_;
  at::CallbackHandle callback_;
};

}  // namespace ranktest::internal
