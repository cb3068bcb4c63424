// What a SIGSEGV means, if host code has followed a pointer into memory that the GPUs use. It is a
// misuse if the memory is a GPU's. On a page that host_guards.h has closed it is one of three:
//
//  - a use of other bytes than the command's. The page is opened for that one instruction;
//  - a poll of a flag. It sees the old value until it has been repeated, and then counts as a wait;
//  - a race.
#pragma once

#include "harness/support/stacks/crash_handler.h"

namespace ranktest::internal {

// These two are for the crash handler.
AfterFault ExplainGpuFault(const Fault& fault);
void AfterGpuStep();

}  // namespace ranktest::internal
