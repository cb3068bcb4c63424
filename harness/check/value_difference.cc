#include "harness/check/value_difference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "harness/model/text.h"

namespace ranktest::internal {
namespace {

std::string ShowShape(const ValuePiece& piece) {
  return piece.dtype + "[" + JoinNumbers(piece.shape, ",") + "]";
}

template <typename Number>
std::string ShowNumber(Number number) {
  if constexpr (std::is_floating_point_v<Number>) {
    return FormatNumber(number);
  } else {
    return std::to_string(number);
  }
}

template <typename Number>
double Distance(Number a, Number b) {
  if (a == b) return 0;
  if constexpr (std::is_floating_point_v<Number>) {
    if (std::isnan(a) && std::isnan(b)) return 0;
    if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<double>::infinity();
    return std::abs(static_cast<double>(a) - static_cast<double>(b));
  } else {
    return static_cast<double>(static_cast<std::uint64_t>(std::max(a, b)) -
                               static_cast<std::uint64_t>(std::min(a, b)));
  }
}

template <typename Number>
std::optional<std::string> CompareNumbers(const ValuePiece& a, const ValuePiece& b,
                                          double tolerance) {
  const auto at = [](const ValuePiece& piece, std::size_t i) {
    Number number{};
    std::memcpy(&number, piece.bytes.data() + i * sizeof number, sizeof number);
    return number;
  };
  const std::size_t size = std::min(a.bytes.size(), b.bytes.size()) / sizeof(Number);
  std::size_t differing = 0;
  std::size_t first = 0;
  std::size_t worst = 0;
  double largest = 0;
  for (std::size_t i = 0; i < size; ++i) {
    const double distance = Distance(at(a, i), at(b, i));
    if (distance <= tolerance) continue;
    if (differing++ == 0) first = i;
    if (distance > largest) {
      largest = distance;
      worst = i;
    }
  }
  if (differing == 0) return std::nullopt;
  const std::string pair = ShowNumber(at(a, first)) + " against " + ShowNumber(at(b, first));
  const std::string gap = std::is_same_v<Number, float> ? FormatNumber(static_cast<float>(largest))
                                                        : FormatNumber(largest);
  if (a.shape.empty()) return pair + ", a difference of " + gap;
  return std::to_string(differing) + " of " + Count(size, "element") +
         (differing == 1 ? " differs" : " differ") + "; the first, at index " +
         FormatIndex(first, a.shape) + ", is " + pair + "; the largest difference is " + gap +
         ", at index " + FormatIndex(worst, a.shape);
}

std::string CompareTexts(const std::string& a, const std::string& b) {
  constexpr std::size_t kContext = 30;
  const auto index = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  const std::size_t start = index > kContext ? index - kContext : 0;
  const auto excerpt = [&](const std::string& text) {
    return (start > 0 ? "...\"" : "\"") + text.substr(start, 2 * kContext) +
           (text.size() > start + 2 * kContext ? "\"..." : "\"");
  };
  return excerpt(a) + " against " + excerpt(b) + ", which first differ at index " +
         std::to_string(index);
}

std::optional<std::string> ComparePieces(const ValuePiece& a, const ValuePiece& b,
                                         double tolerance) {
  if (a.path != b.path || a.type != b.type || a.dtype != b.dtype) {
    if (a.dtype != b.dtype) return ShowShape(a) + " against " + ShowShape(b);
    return "one has a value where the other has none, or one of another type";
  }
  if (a.shape != b.shape) {
    return (a.dtype.empty() ? "size " : "") + ShowShape(a) + " against " + ShowShape(b);
  }
  if (a.bytes == b.bytes) return std::nullopt;
  switch (a.type) {
    case ElementType::kInt64:
      return CompareNumbers<std::int64_t>(a, b, tolerance);
    case ElementType::kUint64:
      return CompareNumbers<std::uint64_t>(a, b, tolerance);
    case ElementType::kUint8:
      return CompareNumbers<std::uint8_t>(a, b, tolerance);
    case ElementType::kFloat32:
      return CompareNumbers<float>(a, b, tolerance);
    case ElementType::kFloat64:
      return CompareNumbers<double>(a, b, tolerance);
    case ElementType::kText:
      break;
  }
  return CompareTexts(a.bytes, b.bytes);
}

}  // namespace

std::optional<std::string> DescribeDifference(const SharedValue& a, const SharedValue& b,
                                              double tolerance) {
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (auto difference = ComparePieces(a[i], b[i], tolerance)) {
      return a[i].path.empty() ? difference : "at " + a[i].path + ", " + *difference;
    }
  }
  if (a.size() == b.size()) return std::nullopt;
  return Count(a.size(), "part") + " against " + std::to_string(b.size());
}

}  // namespace ranktest::internal
