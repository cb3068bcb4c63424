// The life of a program of the user's as a rank.
//
// The emulator is loaded into all that a rank starts, a script's commands included. A process
// becomes the rank if it links an emulated library, or when it first uses one. If none has, the
// outermost process does so as it exits.
#pragma once

#include <string>

namespace ranktest::internal {

// In this order.
void OnProgramLoaded(char** argv);
void BeforeMain();
// The program is about to exit. `how` is as in ExitCalled, and counts only for a failure.
void BeforeExit(int status, const std::string& how, bool with_stack);
// After all its destructors.
void AtLastMoment(int status);

// Empty unless the rank is on one of several emulated nodes.
std::string OwnEmulatedNode();

}  // namespace ranktest::internal
