// Runs an op for kCUDA: views its tensors as the CPU's, calls the CPU's kernel, and carries the
// results back. libtorch's cpu_fallback would copy them, and lose writes that no schema declares.
#pragma once

#include "harness/libraries/torch/op_traits.h"

namespace ranktest::internal {

void CallOnCpu(const c10::OperatorHandle& op, const OpTraits& traits, torch::jit::Stack& stack);

}  // namespace ranktest::internal
