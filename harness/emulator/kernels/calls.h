// The handlers for calls, and the functions that a driver gives device code.
#pragma once

#include "harness/emulator/kernels/code.h"

namespace ranktest::internal::ptx {

// The target of these is a CallSite. The first has the function's address in its register, and the
// second follows it.
void CallRoutine(Warp& warp, const Instruction& instruction);
void FetchResult(Warp& warp, const Instruction& instruction);
// The target is the Routine.
void ReturnFromRoutine(Warp& warp, const Instruction& instruction);
// The target is the table, and the register the index.
void JumpByTable(Warp& warp, const Instruction& instruction);

// For a name such as vprintf, or null. The target is a CallSite, and it needs two numbers of
// accesses.
Handler BuiltInFunction(std::string_view name);

}  // namespace ranktest::internal::ptx
