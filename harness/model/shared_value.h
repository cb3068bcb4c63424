// A value of EXPECT_SAME_ON_ALL_RANKS, taken apart so that it can be compared without its type.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ranktest::internal {

enum class ElementType : std::uint8_t {
  kInt64,
  kUint64,
  kUint8,
  kFloat32,
  kFloat64,
  kText,
  kLast = kText
};

// A number, a string, or an array of numbers.
struct ValuePiece {
  std::string path;   // Within the value, such as "[3]". Empty for the whole.
  std::string dtype;  // Of a tensor.
  std::vector<std::int64_t> shape;
  ElementType type = ElementType::kText;
  std::string bytes;

  auto operator<=>(const ValuePiece&) const = default;
};

using SharedValue = std::vector<ValuePiece>;

}  // namespace ranktest::internal
