// How a rank ends, and how it says where it was if the end is not the harness's doing.
#pragma once

namespace ranktest::internal {

// From now on a crash or a call to exit() sends the stack first.
void ReportLastWords(bool debugged);

// Keeps output and coverage, and runs no static destructor.
[[noreturn]] void ExitQuickly(int status);
[[noreturn]] void ExitWithDestructors();

}  // namespace ranktest::internal
