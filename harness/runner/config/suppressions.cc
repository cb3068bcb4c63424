#include "harness/runner/config/suppressions.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "harness/runner/config/settings.h"
#include "harness/runner/config/value_parsing.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {
namespace {

// A pattern may leave out what comes before a separator.
bool MatchesEnd(const std::string& pattern, std::string_view text, const std::string& separator) {
  const std::string literal = ReplaceAll(pattern, "[", "[[]");
  const std::string lower = Lower(text);
  return !text.empty() && (fnmatch(literal.c_str(), lower.c_str(), 0) == 0 ||
                           fnmatch(("*" + separator + literal).c_str(), lower.c_str(), 0) == 0);
}

std::string ParseCause(std::string_view word) {
  const std::vector<std::string> causes{"race",        "misuse",     "mismatch",
                                        "portability", "divergence", "warning"};
  const std::vector<std::string> endings{"deadlock", "crash", "exit",
                                         "timeout",  "setup", "assertion"};
  std::string cause = Lower(Trim(word));
  if (std::ranges::count(causes, cause) > 0) return cause;
  const std::string list = " The causes are: " + Join(causes, ", ") + ".";
  if (std::ranges::count(endings, cause) > 0)
    throw UsageError("A failure with the cause " + cause + " cannot be suppressed." + list);
  throw UsageError("It must begin with a cause and a colon, as in race:jacobi.cu:274." + list);
}

Suppression ParseLine(int number, std::string_view text) {
  const std::size_t colon = text.find(':');
  Suppression suppression{number, ParseCause(text.substr(0, colon)), ""};
  std::string_view place = colon == std::string_view::npos ? "" : Trim(text.substr(colon + 1));
  if (const std::size_t last = place.rfind(':');
      last != std::string_view::npos && (last == 0 || place[last - 1] != ':')) {
    try {
      suppression.line = static_cast<int>(ParseWhole(Trim(place.substr(last + 1)), 1, INT32_MAX));
    } catch (const UsageError&) {
      throw UsageError("After the file and its colon comes the number of a line, from 1.");
    }
    place = Trim(place.substr(0, last));
  }
  if (place.ends_with("()")) place.remove_suffix(2);
  if (place.starts_with("./")) place.remove_prefix(2);
  if (place.empty() || (suppression.line > 0 && Contains(place, ":")))
    throw UsageError("After the cause comes a file, a file:line or a function, or * for any.");
  suppression.pattern = ReplaceAll(Lower(place), "\\", "/");
  suppression.as_written = text;
  return suppression;
}

}  // namespace

bool Suppression::MatchesFile(std::string_view file, int file_line) const {
  return (line == 0 || line == file_line) && MatchesEnd(pattern, file, "/");
}

bool Suppression::MatchesFunction(std::string_view function) const {
  return line == 0 && MatchesEnd(pattern, function, "::");
}

std::vector<Suppression> ParseSuppressions(std::string text) {
  if (text.find('\0') != std::string::npos)
    throw UsageError("The file is not in UTF-8. Save it in that encoding.");
  // A byte order mark, a no-break space, and other line ends.
  for (const auto& [from, to] : {std::pair("\xef\xbb\xbf", ""),
                                 {"\xc2\xa0", " "},
                                 {"\t", " "},
                                 {"\r\n", "\n"},
                                 {"\r", "\n"}})
    text = ReplaceAll(std::move(text), from, to);
  std::vector<Suppression> suppressions;
  for (int number = 0; const std::string& whole : Split(text, '\n')) {
    ++number;
    const std::string_view line = Trim(std::string_view(whole).substr(0, whole.find('#')));
    try {
      if (!line.empty()) suppressions.push_back(ParseLine(number, line));
    } catch (const UsageError& error) {
      throw UsageError("Line " + std::to_string(number) + " is \"" +
                       std::string(line.substr(0, 200)) + "\". " + error.what());
    }
  }
  return suppressions;
}

Suppressions ReadSuppressions(const std::string& file) {
  constexpr std::uintmax_t kMostBytes = 1 << 20;
  std::error_code error;
  // Ranks that are spawned read it again, so a pipe will not do.
  const std::uintmax_t bytes = std::filesystem::file_size(file, error);
  if (!error && bytes > kMostBytes) throw UsageError("The file is larger than 1 MiB.");
  const std::optional<std::string> text = error ? std::nullopt : ReadFile(file);
  if (!text)
    throw UsageError("It takes a regular file that can be read" +
                     (error ? ": " + error.message() : "") + ".");
  return {file, ParseSuppressions(*text)};
}

std::string DescribeUnused(const Suppressions& suppressions) {
  std::string text;
  for (const Suppression& one : suppressions.lines) {
    if (one.matches > 0) continue;
    text += "ranktest: line " + std::to_string(one.number) + " of " + suppressions.file +
            " has matched nothing in this run: " + one.as_written + "\n";
  }
  return text;
}

}  // namespace ranktest::internal
