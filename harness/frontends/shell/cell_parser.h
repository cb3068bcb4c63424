// Takes a cell apart, since what it defines must outlast it and what it does must not be repeated.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace ranktest::internal {

struct CellPart {
  enum class Kind : std::uint8_t {
    kInclude,
    kDefinition,  // Of anything but a variable. Constants and macros are among them.
    kVariables,
    kStatements,
  };

  Kind kind = Kind::kStatements;
  std::string text;  // It starts with a #line, and stands in the column where it was typed.
  std::vector<std::string> names{};  // That it declares.
  std::set<std::string> mentions{};
  bool is_namespace = false;
  bool is_using_directive = false;
};

struct ParsedCell {
  std::vector<CellPart> parts;
  bool has_errors = false;  // The compiler will have the last word on those.
};

// `context` is code that makes earlier cells' names visible at the top level. `name` stands for the
// cell in messages. A last expression with no semicolon is made to show its value.
ParsedCell ParseCell(const std::string& cell, const std::string& name, const std::string& context,
                     std::vector<std::string> flags);

}  // namespace ranktest::internal
