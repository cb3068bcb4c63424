// Makes a kernel that can run from its text and that of the functions that it calls.
#pragma once

#include "harness/emulator/kernels/code.h"

namespace ranktest::internal::ptx {

// The module must outlast the result. Throws Damaged. An instruction that is not emulated fails
// only when a thread reaches it.
Kernel Decode(const Module& module, const Function& entry);

}  // namespace ranktest::internal::ptx
