// The file in which a program keeps the names of the tests that failed when they last ran.
#pragma once

#include <optional>
#include <set>
#include <string>

namespace ranktest::internal {

using Names = std::set<std::string>;

// Nothing, with the `problem`, if the file is missing, damaged or of another version.
std::optional<Names> ReadFailureList(const std::string& path, std::string& problem);

// Other processes may be doing the same. False if the file had to change and could not be written.
bool UpdateFailureList(const std::string& path, const Names& failed, const Names& cleared);

}  // namespace ranktest::internal
