#include "harness/frontends/shell/cell_splitter.h"

#include <algorithm>

#include "harness/frontends/shell/clang_unit.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

bool IsOneOf(const std::string& word, std::string_view words) {
  return Contains(words, " " + word + " ");
}

// Within a comment or a raw string, which would swallow what follows.
bool EndsInQuotes(const std::string& text) {
  const std::vector<Token> tokens = Tokenize(text + "\n\n;");
  return tokens.empty() || tokens.back().begin != text.size() + 2;
}

// A brace that ends it may be followed by more, as in `do {} while` or `struct A {} a`.
bool NeedsSemicolon(const std::vector<Token>& tokens) {
  return IsOneOf(tokens.front().text, " do struct class union enum ") &&
         std::ranges::none_of(tokens, [](const Token& t) { return t.depth == 0 && t.text == "("; });
}

bool ContinuesIt(const Token& last, const std::string& next_line) {
  const std::vector<Token> next = Tokenize(next_line);
  if (next.empty() || Trim(next_line).starts_with('%')) return false;
  if (IsOneOf(next.front().text, " else catch ")) return true;
  return last.text != ";" &&
         (IsOneOf(next.front().text, " ; . -> + - / << >> < > <= >= == != && || | ? : = , ") ||
          (next.front().text == "{" && last.text != "}"));
}

}  // namespace

bool HasCode(const std::string& text) { return !Tokenize(text).empty() || EndsInQuotes(text); }

bool IsWholeCell(const std::string& text, const std::optional<std::string>& next_line) {
  std::string_view code = Trim(text);
  if (code.starts_with('%')) {
    // Alone on its line, %ranks is for the cell that follows.
    const std::size_t after =
        code.starts_with("%ranks") ? code.find_first_not_of("0123456789,- \t\r\n", 6) : 0;
    return after == 0 || (after != std::string_view::npos &&
                          IsWholeCell(std::string(code.substr(after)), next_line));
  }
  if (EndsInQuotes(text)) return false;
  const std::vector<Token> tokens = Tokenize(text);
  if (tokens.empty()) return true;
  const Token& last = tokens.back();
  if (last.in_directive) {
    const auto count = [&](std::string_view words) {
      return std::ranges::count_if(
          tokens, [&](const Token& t) { return t.in_directive && IsOneOf(t.text, words); });
    };
    return last.depth == 0 && !code.ends_with('\\') &&
           count(" if ifdef ifndef ") <= count(" endif ");
  }
  if (last.depth > 0 || IsOneOf(last.text, " ( [ { ")) return false;
  if (last.depth < 0) return true;
  if (next_line && ContinuesIt(last, *next_line)) return false;
  if (last.text == ";") return true;
  if (last.text == "}")
    return !NeedsSemicolon(tokens) && (tokens.front().text != "try" || Contains(text, "catch"));
  const auto is_first_word = [&](std::string_view words) {
    return IsOneOf(tokens.front().text, words);
  };
  return !is_first_word(" if for while do try template namespace struct class union enum void ") &&
         !IsOneOf(last.text,
                  " . -> :: + - * / % << >> < > <= >= == != && || & | ^ ? : = += -= *= /= , else ");
}

}  // namespace ranktest::internal
