// Holds a thread's calls from ncclGroupStart() to ncclGroupEnd(), and then launches them together.
// A call outside a group is a group of one.
#pragma once

#include <functional>
#include <memory>

#include "harness/libraries/cuda/communicator.h"

namespace ranktest::internal {

struct ProgramBuffer {
  const void* pointer = nullptr;
  std::size_t count = 0;  // Of elements. 0 where the member has no such buffer.
};

struct NcclRequest {
  const char* name;
  std::shared_ptr<Communicator> comm;
  RawCall call;  // Without its buffers.
  ProgramBuffer input;
  ProgramBuffer output;
  ProgramBuffer factor{};
  StreamId stream = kHost;
};

// As NcclCall(), for a function that may stand in a group. An error also fails that group.
ncclResult_t GroupedCall(const char* name, const std::function<void()>& body);

// These two are for such a body. They throw NcclError.
void Submit(NcclRequest request);
// A blocking communicator is waited for when the group ends. If it cannot be made, `handle` becomes
// null.
void SubmitInit(std::shared_ptr<Communicator> comm, ncclComm_t* handle);

// Reports the misuse, and throws.
[[noreturn]] void RefuseCall(GpuMisused misused);

}  // namespace ranktest::internal
