// Makes any bytes fit for a terminal, XML and JSON.
#pragma once

#include <string>
#include <string_view>

namespace ranktest::internal {

// Keeps valid UTF-8, line feeds and tabs. Other bytes become "\xNN", so colour codes stay text.
std::string Printable(std::string_view bytes);

// Puts `prefix` before each line, and ends the last one.
std::string PrefixLines(std::string_view text, std::string_view prefix);

// Quotes `word` for a POSIX shell, if it needs it.
std::string ShellQuote(std::string_view word);

}  // namespace ranktest::internal
