// How NCCL's functions fail. They throw within, as CUDA's do.
#pragma once

#include <nccl.h>

#include "harness/libraries/cuda/errors.h"
#include "harness/runner/protocol/event.h"

namespace ranktest::internal {

using NcclError = ApiError<ncclResult_t>;

// As CudaCall().
ncclResult_t NcclCall(const char* name, const std::function<void()>& body);

// Reports the misuse, and throws.
[[noreturn]] void RefuseCall(GpuMisused misused);

}  // namespace ranktest::internal
