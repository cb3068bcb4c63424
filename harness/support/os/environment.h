// What this process was started with: its variables and its program.
#pragma once

#include <string>
#include <vector>

namespace ranktest::internal {

std::vector<std::string> CurrentEnvironment();
void ReplaceEnvironment(const std::vector<std::string>& environment);
// A path by which this very program can be started again.
std::string OwnProgram();

}  // namespace ranktest::internal
