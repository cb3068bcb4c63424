// Holds a thread's calls from ncclGroupStart() to ncclGroupEnd(), and then launches them together.
// A call outside a group is a group of one.
#pragma once

#include <functional>
#include <memory>

#include "harness/libraries/nccl/comm.h"

namespace ranktest::internal {

struct NcclRequest {
  QueuedCall queued;
  gpu::Stream stream;
  std::int64_t bytes;  // As CallHistory takes them.
};

// As NcclCall(), for a function that may stand in a group. An error also fails that group.
ncclResult_t GroupedCall(const char* name, const std::function<void()>& body);

// These two are for such a body. They throw NcclError.
void Submit(NcclRequest request);
// A blocking communicator is waited for when the group ends. If it cannot be made, `handle` becomes
// null.
void SubmitInit(std::shared_ptr<Comm> comm, ncclComm_t* handle);

}  // namespace ranktest::internal
