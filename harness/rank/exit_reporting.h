// How a rank ends, and how it says where it was if the end is not the harness's doing.
#pragma once

#include "harness/config/settings.h"

namespace ranktest::internal {

// From now on a crash or a call to exit() sends the stack first.
void ReportCrashesAndExits(bool debugged);

// Keeps output and coverage, and runs no static destructor.
[[noreturn]] void ExitQuickly(int status);

// Destroys the static objects that were made since ReportCrashesAndExits(). The older ones of a
// forked rank are the supervisor's, and their destructors may remove its files. Those of a spawned
// rank are its own, and are destroyed too: gMock looks for leaked mocks in one of them.
[[noreturn]] void ExitWithDestructors(LaunchKind launch);

}  // namespace ranktest::internal
