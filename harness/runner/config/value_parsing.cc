#include "harness/runner/config/value_parsing.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "harness/runner/config/settings.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

template <typename Number>
std::optional<Number> ToNumber(std::string_view text) {
  text = Trim(text);
  Number value{};
  const char* const first = std::to_address(text.begin());
  const auto [end, error] = std::from_chars(first, first + text.size(), value);
  if (error != std::errc() || end != first + text.size()) return std::nullopt;
  return value;
}

// True and false in turn.
std::vector<std::string> BoolWords() {
  return {"1", "0", "true", "false", "on", "off", "yes", "no"};
}

// Nothing if it is not one number and one unit.
std::optional<double> ToMilliseconds(std::string_view text) {
  const std::map<double, std::vector<std::string_view>> units{
      {1, {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
      {1e3, {"", "s", "sec", "secs", "second", "seconds"}},
      {60e3, {"m", "min", "mins", "minute", "minutes"}},
      {3600e3, {"h", "hr", "hrs", "hour", "hours"}}};
  const std::size_t unit_start = text.find_last_of("0123456789.") + 1;
  const auto number = ToNumber<double>(text.substr(0, unit_start));
  for (const auto& [milliseconds, names] : units) {
    if (number && std::ranges::count(names, Trim(text.substr(unit_start))) > 0)
      return *number * milliseconds;
  }
  return std::nullopt;
}

}  // namespace

bool ParseBool(std::string_view text) { return ParseChoice(text, BoolWords()) % 2 == 0; }

bool IsBool(std::string_view text) {
  return std::ranges::count(BoolWords(), Lower(Trim(text))) > 0;
}

std::uint64_t ParseWhole(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const auto value = ToNumber<std::uint64_t>(text);
  if (!value || *value < least || *value > most) {
    throw UsageError("It takes a whole number from " + std::to_string(least) + " to " +
                     std::to_string(most) + ".");
  }
  return *value;
}

double ParseFactor(std::string_view text) {
  const auto value = ToNumber<double>(text);
  if (!value || !std::isfinite(*value) || *value <= 0) {
    throw UsageError("It takes a number above 0, such as 3 or 0.5.");
  }
  return *value;
}

std::chrono::milliseconds ParseDuration(std::string_view text) {
  const std::chrono::duration<double, std::milli> value(ToMilliseconds(Lower(text)).value_or(0));
  if (value.count() >= 1 && value <= kMaxTimeout)
    return std::chrono::round<std::chrono::milliseconds>(value);
  throw UsageError("It takes a duration from 1ms to " + std::to_string(kMaxTimeout.count()) +
                   "h: a number with ms, s, min or h, or a bare number of seconds.");
}

std::vector<int> ParseNumberList(std::string_view text, int least, int most) {
  std::vector<int> numbers;
  for (const std::string& item : Split(text, ',')) {
    const std::vector<std::string> ends = Split(item, '-');
    const auto first = ToNumber<int>(ends.front());
    const auto last = ToNumber<int>(ends.back());
    if (ends.size() > 2 || !first || !last || *first < least || *last > most || *first > *last) {
      throw UsageError("It takes whole numbers from " + std::to_string(least) + " to " +
                       std::to_string(most) + " with commas between, such as 2,4,8 or 1-3.");
    }
    for (int number = *first; number <= *last; ++number) {
      if (std::ranges::find(numbers, number) == numbers.end()) numbers.push_back(number);
    }
  }
  return numbers;
}

std::vector<std::string> ParseWords(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool is_gap = quote == 0 && Contains(" \t\n", text.substr(i, 1));
    if (!in_word && !is_gap) words.emplace_back();
    in_word = !is_gap;
    const bool escapes =
        c == '\\' && i + 1 < text.size() &&
        (quote == 0 || (quote == '"' && Contains("\"\\$`", text.substr(i + 1, 1))));
    if (escapes) {
      words.back() += text[++i];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else if (in_word) {
      words.back() += c;
    }
  }
  if (quote != 0) throw UsageError(std::string("A ") + quote + " is not closed.");
  return words;
}

std::size_t ParseChoice(std::string_view text, const std::vector<std::string>& choices) {
  const std::string word = Lower(Trim(text));
  const auto found = std::ranges::find(choices, word);
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  std::string message = "It takes one of: " + Join(choices, ", ") + ".";
  const std::string& nearest = NearestSpelling(word, choices);
  if (EditDistance(word, nearest) < word.size()) message += " Did you mean " + nearest + "?";
  throw UsageError(message);
}

std::size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

const std::string& NearestSpelling(std::string_view text, const std::vector<std::string>& choices) {
  return *std::ranges::min_element(
      choices, {}, [&](const std::string& choice) { return EditDistance(text, choice); });
}

}  // namespace ranktest::internal
