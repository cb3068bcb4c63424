#include "harness/report/printable.h"

#include <cstdint>

#include "harness/base/text.h"

namespace ranktest::internal {
namespace {

// The length of the character that `bytes` starts with, or 0 if it is not one that XML allows.
std::size_t CharacterLength(std::string_view bytes) {
  const auto lead = static_cast<std::uint8_t>(bytes.front());
  if (lead < 0x80) return (lead >= 0x20 && lead != 0x7f) || lead == '\n' || lead == '\t' ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const std::size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (bytes.size() < length) return 0;
  std::uint32_t code = lead & (0xffU >> (length + 1));
  for (const char c : bytes.substr(1, length - 1)) {
    const auto byte = static_cast<std::uint8_t>(c);
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool barred = code < 0xa0 || (code >= 0xd800 && code <= 0xdfff) || code == 0xfffe ||
                      code == 0xffff || code > 0x10ffff;
  return overlong || barred ? 0 : length;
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
