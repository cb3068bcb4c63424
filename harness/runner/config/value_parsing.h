// Reads the kinds of value that flags and options take. Each function throws UsageError with a
// clause that says what is accepted; the caller names the flag.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ranktest::internal {

bool ParseBool(std::string_view text);
// Whether ParseBool would take it.
bool IsBool(std::string_view text);
std::uint64_t ParseWhole(std::string_view text, std::uint64_t least, std::uint64_t most);
double ParseFactor(std::string_view text);
std::chrono::milliseconds ParseDuration(std::string_view text);
// Numbers and ranges, such as "1,4-6", in the order given and each once.
std::vector<int> ParseNumberList(std::string_view text, int least, int most);
// Splits a command as a POSIX shell does, by spaces, quotes and backslashes, and expands nothing.
std::vector<std::string> ParseWords(std::string_view text);
// The index of `text` among `choices`.
std::size_t ParseChoice(std::string_view text, const std::vector<std::string>& choices);

std::size_t EditDistance(std::string_view a, std::string_view b);
const std::string& NearestSpelling(std::string_view text, const std::vector<std::string>& choices);

}  // namespace ranktest::internal
