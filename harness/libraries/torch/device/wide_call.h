// Some ops take narrow dtypes on a GPU for which the CPU has no kernel.
#pragma once

#include "harness/libraries/torch/op_traits.h"

namespace ranktest::internal {

// If the arguments have a `lacked` one, it runs the CPU's kernel on wider copies, leaves the
// narrowed results on the stack, and returns true.
bool CallWidened(const c10::OperatorHandle& op, Dtypes lacked, torch::jit::Stack& values);

// For the fused Adam and AdamW. On a GPU, parameters of float may have states of bfloat16.
void CallWithWideStates(const c10::OperatorHandle& op, torch::jit::Stack& values);

}  // namespace ranktest::internal
