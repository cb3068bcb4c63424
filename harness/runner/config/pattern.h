// The regular expression of an ExpectFailure().
#pragma once

#include <regex.h>

#include <string>

namespace ranktest::internal {

// POSIX extended. Not std::regex, which overflows the stack on a long message.
class Pattern {
 public:
  // Throws UsageError if it is none.
  explicit Pattern(const std::string& expression);
  Pattern(const Pattern&) = delete;
  Pattern& operator=(const Pattern&) = delete;
  ~Pattern() { regfree(&compiled_); }

  bool FoundIn(const std::string& text) const {
    return regexec(&compiled_, text.c_str(), 0, nullptr, 0) == 0;
  }

 private:
  regex_t compiled_{};
};

}  // namespace ranktest::internal
