// A value of EXPECT_SAME_ON_ALL_RANKS, taken apart so that it can be compared without its type.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <ranktest/detail/element_type.h>

namespace ranktest::internal {

using detail::ElementKind;
using detail::ElementType;

// A number, a string, or an array of numbers. A long one travels as several slices, which differ
// only in their bytes.
struct ValueSlice {
  std::string path;                 // Within the value, such as "[3]". Empty for the whole.
  std::string dtype;                // Of a tensor.
  std::vector<std::int64_t> shape;  // Of a text, its length.
  ElementType type{};
  std::string bytes;
  bool continued = false;  // The next slice has more of its elements.
};

inline constexpr std::int64_t kElementsPerSlice = std::int64_t{32} << 10;

}  // namespace ranktest::internal
