// The program that ranktest-run is given, and the libraries that are loaded into it.
#pragma once

#include <string>
#include <vector>

namespace ranktest::internal {

// Throws UsageError, with the reason, unless the emulator can be loaded into it.
void CheckProgram(const std::string& name);

// The ranks' environment, with the emulator and the stand-ins for the libraries that it replaces.
// Throws UsageError.
std::vector<std::string> WithEmulator(const std::vector<std::string>& environment);

}  // namespace ranktest::internal
