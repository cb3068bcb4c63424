// How a rank ends, and how it says where it was if the end is not the harness's doing.
#pragma once

#include <functional>

#include "harness/runner/config/settings.h"

namespace ranktest::internal {

// From now on a crash or a call to exit() sends the stack first.
void ReportCrashesAndExits(bool debugged);

// Keeps output and coverage, and runs no static destructor.
[[noreturn]] void ExitQuickly(int status);

// In the supervisor, before the fork server is forked: notes what its ranks will share with it.
void NoteInheritance();

// Destroys the program's static objects, and then calls `last`. In a forked rank the older ones are
// copies of the supervisor's, whose destructors are kept from its files and children.
[[noreturn]] void ExitWithDestructors(LaunchKind launch, std::function<void()> last);

}  // namespace ranktest::internal
