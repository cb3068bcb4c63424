// What a GPU's kernel refuses, and the CPU's takes. op_traits.h has the dtypes and devices.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace ranktest::internal {

// Throws c10::Error as that kernel would.
void ApplyKernelRules(const c10::OperatorHandle& op, const torch::jit::Stack& arguments);

}  // namespace ranktest::internal
