// Splits the text of PTX into words, numbers and signs.
#pragma once

#include <string>
#include <string_view>

#include "harness/emulator/kernels/types.h"

namespace ranktest::internal::ptx {

struct Number {
  U64 bits = 0;
  Type type{};  // kF32 or kF64 if it is written as such, and otherwise none.

  // As a value of that type.
  U64 As(Type wanted) const;
};

// It looks at one token at a time. A dot begins a new word. All of it may throw Damaged.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : text_(text) { Advance(); }

  // Empty at the end.
  std::string_view peek() const { return token_; }
  bool at_end() const { return token_.empty(); }
  bool at_number() const { return !at_end() && token_[0] >= '0' && token_[0] <= '9'; }
  bool at_dotted() const { return token_.size() > 1 && token_[0] == '.'; }
  bool at_name() const;

  std::string_view Take();
  bool TakeIf(std::string_view token);
  void Expect(std::string_view token);
  std::string_view TakeName();
  // With its sign.
  Number TakeNumber();
  U64 TakeCount(U64 most);
  // These two give the text that they have passed. The first is at a brace, and goes past its mate.
  std::string_view TakeBraced();
  std::string_view TakeThrough(std::string_view token);
  void SkipLine();

  [[noreturn]] void Fail(const std::string& expected) const;

 private:
  void Advance();
  // Past a comment or a string that begins here. False if none does.
  bool SkipComment();
  void SkipString();
  char At(std::size_t offset) const {
    return next_ + offset < text_.size() ? text_[next_ + offset] : '\0';
  }
  std::size_t begin() const { return next_ - token_.size(); }

  std::string_view text_;
  std::size_t next_ = 0;
  std::string_view token_;
};

}  // namespace ranktest::internal::ptx
