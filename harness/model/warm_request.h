// What ctest's client asks of a warm template, and whether the template can stand in for the
// program.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ranktest::internal {

struct WarmRequest {
  std::vector<std::string> arguments;  // With the program's name.
  std::vector<std::string> environment;
};

// The template is started with copies of this flag, in whose place a case's arguments go.
inline constexpr const char* kSpareArgument = "--ranktest_ctest_case";

// Whether the variable "NAME=value" may differ between a template and its cases. Libraries have
// read all others as they loaded.
bool MayDifferFromTemplate(const std::string& entry);

// The arguments that make a copy of `own`, the template, act as `wanted`. Nothing if none do.
std::optional<std::vector<std::string>> ArgumentsForCopy(const WarmRequest& own,
                                                         const WarmRequest& wanted);

}  // namespace ranktest::internal
