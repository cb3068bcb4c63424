// Tells where a cell ends, for input that comes line by line.
#pragma once

#include <optional>
#include <string>

namespace ranktest::internal {

// False for blanks and comments.
bool HasCode(const std::string& text);

// Whether `text` is a whole statement, definition, directive or command. Where the next line that
// is not blank is known, that may continue it, as an `else` does.
bool IsWholeCell(const std::string& text, const std::optional<std::string>& next_line);

}  // namespace ranktest::internal
