#include "harness/emulator/kernels/tokens.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "harness/emulator/kernels/fat_binary.h"

namespace ranktest::internal::ptx {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool BeginsName(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' || c == '%';
}

}  // namespace

U64 Number::As(Type wanted) const {
  if (wanted.kind == Type::kPredicate) return bits != 0 ? 1 : 0;
  if (type.kind == Type::kNone || type == wanted) return bits;
  if (!wanted.is_real()) return wanted.bits == 32 ? As(kF32) : bits;
  return BitsOfReal(RealNumber(bits, type), wanted);
}

bool Tokens::at_name() const { return !at_end() && BeginsName(token_[0]); }

bool Tokens::SkipComment() {
  if (At(0) != '/' || (At(1) != '/' && At(1) != '*')) return false;
  const std::string_view end = At(1) == '/' ? "\n" : "*/";
  const std::size_t found = text_.find(end, next_ + 2);
  next_ = found == std::string_view::npos ? text_.size() : found + end.size();
  return true;
}

void Tokens::SkipString() {
  for (++next_; next_ < text_.size() && At(0) != '"'; ++next_) next_ += At(0) == '\\' ? 1 : 0;
  next_ = std::min(next_ + 1, text_.size());
}

void Tokens::Advance() {
  while (next_ < text_.size()) {
    if (static_cast<U8>(At(0)) <= ' ') {
      ++next_;
    } else if (!SkipComment()) {
      break;
    }
  }
  const std::size_t first = next_;
  const char lead = At(0);
  if (lead == '"') {
    SkipString();
  } else if (BeginsName(lead) || IsDigit(lead) || lead == '.') {
    const bool is_decimal = IsDigit(lead) && (lead != '0' || !BeginsName(At(1)));
    for (++next_;; ++next_) {
      const bool goes_on_as_decimal =
          is_decimal &&
          (At(0) == '.' || ((At(0) == '-' || At(0) == '+') && (text_[next_ - 1] | ' ') == 'e'));
      if (At(0) == ':' && At(1) == ':') {
        ++next_;
      } else if (!BeginsName(At(0)) && !IsDigit(At(0)) && !goes_on_as_decimal) {
        break;
      }
    }
  } else if (next_ < text_.size()) {
    ++next_;
  }
  token_ = text_.substr(first, next_ - first);
}

std::string_view Tokens::Take() {
  if (at_end()) Fail("more");
  const std::string_view taken = token_;
  Advance();
  return taken;
}

bool Tokens::TakeIf(std::string_view token) {
  if (token_ != token) return false;
  Advance();
  return true;
}

void Tokens::Expect(std::string_view token) {
  if (!TakeIf(token)) Fail("'" + std::string(token) + "'");
}

std::string_view Tokens::TakeName() {
  if (!at_name()) Fail("a name");
  return Take();
}

Number Tokens::TakeNumber() {
  const bool is_negative = TakeIf("-");
  if (!at_number()) Fail("a number");
  std::string_view digits = token_;
  const char prefix =
      digits.size() > 2 && digits[0] == '0' ? static_cast<char>(digits[1] | ' ') : '\0';
  Number number;
  int base = digits[0] == '0' ? 8 : 10;
  if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
    base = prefix == 'b' ? 2 : 16;
    digits.remove_prefix(2);
    if (prefix == 'f' || prefix == 'd') number.type = prefix == 'f' ? kF32 : kF64;
  }
  if (digits.ends_with('U')) digits.remove_suffix(1);
  const char* const last = std::to_address(digits.end());
  std::from_chars_result result =
      std::from_chars(std::to_address(digits.begin()), last, number.bits, base);
  if (result.ptr != last && base != 16) {
    double real = 0;
    result = std::from_chars(std::to_address(digits.begin()), last, real);
    number = {std::bit_cast<U64>(real), kF64};
  }
  if (result.ec != std::errc() || result.ptr != last) Fail("a number");
  Advance();
  if (is_negative)
    number.bits =
        number.type.is_real() ? number.bits ^ U64{1} << (number.type.bits - 1) : -number.bits;
  return number;
}

U64 Tokens::TakeCount(U64 most) {
  const Number number = TakeNumber();
  if (number.bits > most) Fail("a number of at most " + std::to_string(most) + " before it");
  return number.bits;
}

std::string_view Tokens::TakeBraced() {
  if (token_ != "{") Fail("'{'");
  const std::size_t first = next_;
  for (std::size_t depth = 1; depth > 0;) {
    if (next_ >= text_.size()) Fail("a brace that is closed");
    const char c = text_[next_];
    if (c == '"') {
      SkipString();
    } else if (c != '/' || !SkipComment()) {
      ++next_;
      if (c == '{') ++depth;
      if (c == '}') --depth;
    }
  }
  const std::string_view inside = text_.substr(first, next_ - 1 - first);
  Advance();
  return inside;
}

std::string_view Tokens::TakeThrough(std::string_view token) {
  const std::size_t first = begin();
  while (token_ != token) Take();
  const std::string_view passed = text_.substr(first, begin() - first);
  Advance();
  return passed;
}

void Tokens::SkipLine() {
  next_ = std::min(text_.size(), text_.find('\n', begin()));
  Advance();
}

void Tokens::Fail(const std::string& expected) const {
  constexpr std::size_t kMostShown = 40;
  throw Damaged(
      expected + " is expected " +
      (at_end() ? "at the end" : "at '" + std::string(token_.substr(0, kMostShown)) + "'"));
}

}  // namespace ranktest::internal::ptx
