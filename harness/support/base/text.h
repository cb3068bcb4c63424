// Small conversions between values and the words that messages use for them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ranktest::internal {

bool StartsWithAny(std::string_view text, std::span<const std::string_view> prefixes);

using RankSet = std::set<int>;

using Variables = std::map<std::string, std::string>;

// From entries "NAME=value".
Variables ByName(const std::vector<std::string>& environment);

// "0-2,5".
std::string RankRanges(const RankSet& ranks);
// "rank 1" or "ranks 0-2,5".
std::string NameRanks(const RankSet& ranks, std::string_view noun = "rank");
// The ranks, then the verb that fits their number: "rank 1 waits", "ranks 0-1 wait".
std::string RanksDo(const RankSet& ranks, std::string_view singular, std::string_view plural);
// "1 call", "2 calls".
std::string Count(std::uint64_t count, std::string_view noun);
// "250ms", "1.5s".
std::string FormatDuration(std::chrono::milliseconds duration);
// The shortest text that reads back as the same number.
std::string FormatNumber(double value);
std::string FormatNumber(float value);

// "[1,2]" for element `flat` of a contiguous array of this shape.
std::string FormatIndex(std::size_t flat, const std::vector<std::int64_t>& shape);

std::string Join(const std::vector<std::string>& parts, std::string_view separator);
std::vector<std::string> Split(std::string_view text, char separator);
std::string_view Trim(std::string_view text);
std::string Lower(std::string_view text);
bool Contains(std::string_view text, std::string_view part);
std::string ReplaceAll(std::string text, std::string_view part, std::string_view replacement);

template <typename Numbers>
std::string JoinNumbers(const Numbers& numbers, std::string_view separator) {
  std::vector<std::string> parts;
  parts.reserve(numbers.size());
  for (const auto number : numbers) parts.push_back(std::to_string(number));
  return Join(parts, separator);
}

// libtorch appends its own stack to an exception's text: dozens of lines, with addresses that
// differ between ranks and would keep equal failures apart.
std::string WithoutTorchFrames(std::string_view message);

// The line that stands for what was cut from the middle of a text.
std::string OmissionLine(std::uint64_t bytes);
// `text`, or if it is longer than `limit`, its head and tail around an OmissionLine.
std::string CutMiddle(std::string_view text, std::size_t limit);

}  // namespace ranktest::internal
