// The file of --ranktest_suppressions.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ranktest::internal {

// Its cause and pattern are in lower case.
struct Suppression {
  int number = 0;  // Of its line.
  std::string cause;
  std::string pattern;  // For a file or a function.
  int line = 0;         // In that file, or 0 for any.
  std::string as_written{};
  std::uint64_t matches = 0;

  bool MatchesFile(std::string_view file, int file_line) const;
  bool MatchesFunction(std::string_view function) const;
};

struct Suppressions {
  std::string file;
  std::vector<Suppression> lines;
};

// These two throw UsageError.
std::vector<Suppression> ParseSuppressions(std::string text);
Suppressions ReadSuppressions(const std::string& file);

// A line of text for each that has matched nothing.
std::string DescribeUnused(const Suppressions& suppressions);

}  // namespace ranktest::internal
