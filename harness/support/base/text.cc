#include "harness/support/base/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <locale>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/algorithm/string/trim.hpp>

namespace ranktest::internal {
namespace {

template <typename Number>
std::string Shortest(Number value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
}

}  // namespace

std::string RankRanges(const RankSet& ranks) {
  std::vector<std::string> ranges;
  for (auto it = ranks.begin(); it != ranks.end();) {
    const int first = *it;
    int last = first;
    for (++it; it != ranks.end() && *it == last + 1; ++it) ++last;
    ranges.push_back(std::to_string(first) + (last > first ? "-" + std::to_string(last) : ""));
  }
  return Join(ranges, ",");
}

std::string NameRanks(const RankSet& ranks, std::string_view noun) {
  return std::string(noun) + (ranks.size() == 1 ? " " : "s ") + RankRanges(ranks);
}

std::string RanksDo(const RankSet& ranks, std::string_view singular, std::string_view plural) {
  return NameRanks(ranks) + " " + std::string(ranks.size() == 1 ? singular : plural);
}

std::string Count(std::uint64_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::string FormatDuration(std::chrono::milliseconds duration) {
  if (duration < std::chrono::seconds(1)) return std::to_string(duration.count()) + "ms";
  return FormatNumber(std::chrono::duration<double>(duration).count()) + "s";
}

std::string FormatNumber(double value) { return Shortest(value); }
std::string FormatNumber(float value) { return Shortest(value); }

std::string FormatIndex(std::size_t flat, const std::vector<std::int64_t>& shape) {
  std::vector<std::size_t> index(shape.size());
  for (std::size_t i = shape.size(); i-- > 0;) {
    const auto size = static_cast<std::size_t>(std::max<std::int64_t>(shape[i], 1));
    index[i] = flat % size;
    flat /= size;
  }
  return "[" + JoinNumbers(index, ",") + "]";
}

std::string Join(const std::vector<std::string>& parts, std::string_view separator) {
  return boost::algorithm::join(parts, separator);
}

std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  boost::algorithm::split(parts, text, [separator](char c) { return c == separator; });
  return parts;
}

std::string_view Trim(std::string_view text) {
  return boost::algorithm::trim_copy(text, std::locale::classic());
}

std::string Lower(std::string_view text) {
  return boost::algorithm::to_lower_copy(std::string(text), std::locale::classic());
}

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string ReplaceAll(std::string text, std::string_view part, std::string_view replacement) {
  boost::algorithm::replace_all(text, part, replacement);
  return text;
}

Variables ByName(const std::vector<std::string>& environment) {
  Variables variables;
  for (const std::string& entry : environment) {
    const std::size_t equals = entry.find('=');
    if (equals != std::string::npos) variables[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return variables;
}

std::string WithoutTorchFrames(std::string_view message) {
  constexpr std::string_view kLead = " (most recent call first):\n";
  std::string text(message);
  for (std::size_t lead = 0; (lead = text.find(kLead, lead)) != std::string::npos;) {
    std::size_t end = lead + kLead.size();
    while (text.compare(end, 7, "frame #") == 0 || text.compare(end, 8, "<omitted") == 0) {
      end = std::min(text.find('\n', end), text.size() - 1) + 1;
    }
    text.erase(lead, end - lead);
  }
  return text;
}

std::string OmissionLine(std::uint64_t bytes) {
  return "\n[... " + Count(bytes, "byte") + " left out ...]\n";
}

std::string CutMiddle(std::string_view text, std::size_t limit) {
  if (text.size() <= limit) return std::string(text);
  const std::size_t half = limit / 2;
  return std::string(text.substr(0, half)) + OmissionLine(text.size() - 2 * half) +
         std::string(text.substr(text.size() - half));
}

bool StartsWithAny(std::string_view text, std::span<const std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

}  // namespace ranktest::internal
