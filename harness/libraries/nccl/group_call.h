// Holds a thread's calls from ncclGroupStart() to ncclGroupEnd(), and then launches them together.
// A call outside a group is a group of one.
#pragma once

#include <functional>
#include <memory>

#include "harness/libraries/nccl/comm.h"

namespace ranktest::internal {

struct NcclRequest {
  std::shared_ptr<Comm> comm;
  QueuedCall queued;
  gpu::Stream stream;
  std::int64_t bytes;      // As CallHistory takes them.
  bool is_on_own_default;  // It was given cudaStreamPerThread.
  std::uint64_t marks = stream->marks;
};

// What the end of a group call waits for. If the communicator does not block, a poll does that.
struct Postponed {
  std::shared_ptr<Comm> comm;
  std::function<bool()> is_ready;
  std::function<void()> finish;  // It waits if need be.
};

// As NcclCall(), for a function that may stand in a group. An error also fails that group.
ncclResult_t GroupedCall(const char* name, const std::function<void()>& body);

// These two are for such a body. They throw NcclError.
void Submit(NcclRequest request);
void Postpone(Postponed postponed);

}  // namespace ranktest::internal
