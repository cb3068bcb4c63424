// A program that has libtorch needs the form of the emulator that has kCUDA, and libtorch's Gloo.
#pragma once

#include <string>

namespace ranktest::internal {

// Whether the program has libtorch, and this form of the emulator does not.
bool LacksEmulatorForLibtorch();
// Starts the program again with the other form. It returns only with the reason why it cannot.
std::string RestartForLibtorch(char** argv);
// Whether that has been done. Call it once, before the program runs.
bool WasRestartedForLibtorch();

}  // namespace ranktest::internal
