// What the elements of a value are, when it is compared across ranks.
#pragma once

#include <cstdint>

namespace ranktest::detail {

enum class ElementKind : std::uint8_t {
  kSigned,
  kUnsigned,
  kFloat,
  kComplex,
  kText,
  kCharArray,
  kFailedPrint,  // What a printer had written when it made its stream fail.
  kLast = kFailedPrint,
};

struct ElementType {
  ElementKind kind = ElementKind::kText;
  int size = 1;  // In bytes.

  auto operator<=>(const ElementType&) const = default;
};

}  // namespace ranktest::detail
