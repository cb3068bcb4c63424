// What ctest's client asks of a warm process.
#pragma once

#include <string>
#include <vector>

namespace ranktest::internal {

struct WarmRequest {
  std::vector<std::string> arguments;  // With the program's name.
  std::vector<std::string> environment;
};

}  // namespace ranktest::internal
