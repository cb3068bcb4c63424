#include "harness/runner/report/printable.h"

#include <cstdint>

#include <boost/nowide/utf/utf.hpp>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// The length of the character that `bytes` starts with, or 0 if it is not one that XML allows.
std::size_t CharacterLength(std::string_view bytes) {
  const char* end = bytes.data();
  const auto code = boost::nowide::utf::utf_traits<char>::decode(end, end + bytes.size());
  const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  // Bytes that are no UTF-8 give a code beyond Unicode's.
  const bool is_barred = (is_control && code != '\n' && code != '\t') || code == 0xfffe ||
                         code == 0xffff || code > 0x10ffff;
  return is_barred ? 0 : static_cast<std::size_t>(end - bytes.data());
}

}  // namespace

std::string Printable(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const std::size_t length = CharacterLength(bytes);
    if (length > 0) {
      text += bytes.substr(0, length);
    } else if (!bytes.starts_with("\r\n")) {
      const auto byte = static_cast<std::uint8_t>(bytes.front());
      text += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 0xf]};
    }
    bytes.remove_prefix(length > 0 ? length : 1);
  }
  return text;
}

std::string PrefixLines(std::string_view text, std::string_view prefix) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  std::string prefixed;
  for (const std::string& line : Split(text, '\n'))
    prefixed.append(prefix).append(line).append("\n");
  return prefixed;
}

std::string ShellQuote(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos)
    return std::string(word);
  return "'" + Join(Split(word, '\''), "'\\''") + "'";
}

}  // namespace ranktest::internal
