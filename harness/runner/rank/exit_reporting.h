// How a rank ends, and how it says where it was if the end is not the harness's doing.
#pragma once

#include <functional>
#include <string>

#include "harness/runner/config/settings.h"

namespace ranktest::internal {

// From now on a crash sends the stack first, and after the second, so does a call to exit().
void ReportCrashes(bool debugged);
void ReportExits();
// The rank has failed by leaving. `how` is as in ExitCalled.
void ReportFailedExit(int status, std::string how, bool with_stack);
// The same, and it leaves at once.
[[noreturn]] void EndRank(int status, std::string how);
// For a program that would have ended by now, and whose threads may use what it has destroyed.
void IgnoreCrashes();

// Keeps output and coverage, and runs no static destructor.
[[noreturn]] void ExitQuickly(int status);

// In the supervisor, before the fork server is forked: notes what its ranks will share with it.
void NoteInheritance();

// Destroys the program's static objects, and then calls `last`. In a forked rank the older ones are
// copies of the supervisor's, whose destructors are kept from its files and children.
[[noreturn]] void ExitWithDestructors(LaunchKind launch, std::function<void()> last);

}  // namespace ranktest::internal
