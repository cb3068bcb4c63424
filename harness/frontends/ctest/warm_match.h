// Whether a warm process can take the place of the program that ctest would start.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/runner/protocol/warm_request.h"

namespace ranktest::internal {

// The warm process is started with copies of this flag, in whose place a case's arguments go.
inline constexpr const char* kSpareArgument = "--ranktest_ctest_case";

// Whether the variable "NAME=value" may differ between a warm process and its cases. Libraries have
// read all others as they loaded.
bool MayDifferFromWarmProcess(const std::string& entry);

// The arguments that make a copy of `own`, the warm process, act as `wanted`. Nothing if none do.
std::optional<std::vector<std::string>> ArgumentsForCopy(const WarmRequest& own,
                                                         const WarmRequest& wanted);

}  // namespace ranktest::internal
