// Translates between c10d::Backend's methods and Requests. All that differs between versions of
// libtorch is here, and in the class's own header. Where a method has been renamed, the old name
// serves both: libtorch forwards each to the other. A method that is not listed keeps c10d's
// default, which refuses it by name.
#pragma once

#include <ranktest/detail/backend_adapter.h>

#include "harness/libraries/torch/request.h"

// 2.16 has only the rewritten backend.
#if RANKTEST_WITH_NCCL
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
namespace ranktest::internal {
using NcclBackend = c10d::ProcessGroupNCCL;

}  // namespace ranktest::internal
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
namespace ranktest::internal {
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;

}  // namespace ranktest::internal
#endif
#endif

namespace ranktest::internal {

// Whether a TCPStore can be served without libuv. Later versions warn if they are asked to.
inline constexpr bool kLibuvIsOptional = RANKTEST_TORCH_VERSION < 216;

// The rewritten backend has one stream for all calls of a group, and always returns a Work.
inline constexpr bool kNccl2 = HasNccl2(RANKTEST_TORCH_VERSION);

// Calls the method of `backend` that the request stands for.
WorkPointer Forward(c10d::Backend& backend, Request request);

// What a backend returns where NCCL's returns null. `work` is for a test that is let off that rule.
WorkPointer NoWork(WorkPointer work);

// Whether something is to run when the future completes.
bool HasCallbacks(c10::ivalue::Future& future);

}  // namespace ranktest::internal
