#include "harness/runner/check/value_difference.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

constexpr std::size_t kContext = 30;

bool IsText(const ValueSlice& slice) { return slice.type.kind >= ElementKind::kText; }

std::string ShowShape(const ValueSlice& slice) {
  if (IsText(slice)) return slice.dtype.empty() ? "a text" : slice.dtype;
  return slice.dtype + "[" + JoinNumbers(slice.shape, ",") + "]";
}

std::string ShowNumber(std::integral auto number) { return std::to_string(+number); }
std::string ShowNumber(std::floating_point auto number) { return FormatNumber(number); }
template <typename Part>
std::string ShowNumber(std::complex<Part> number) {
  return "(" + FormatNumber(number.real()) + ", " + FormatNumber(number.imag()) + ")";
}

template <std::integral Number>
double Distance(Number a, Number b) {
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): they are numbers.
  return static_cast<double>(static_cast<std::uint64_t>(std::max(a, b)) -
                             static_cast<std::uint64_t>(std::min(a, b)));
}
template <std::floating_point Number>
double Distance(Number a, Number b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<double>::infinity();
  return std::abs(static_cast<double>(a) - static_cast<double>(b));
}
template <typename Part>
double Distance(std::complex<Part> a, std::complex<Part> b) {
  return std::hypot(Distance(a.real(), b.real()), Distance(a.imag(), b.imag()));
}

// Gathers how one array differs from another, over their slices.
class NumberComparison {
 public:
  explicit NumberComparison(double tolerance) : tolerance_(tolerance) {}

  void Add(const ValueSlice& a, const ValueSlice& b) {
    if (a.bytes != b.bytes) {
      AddIfOfType<std::int8_t, std::int16_t, std::int32_t, std::int64_t>(ElementKind::kSigned, a,
                                                                         b);
      AddIfOfType<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(ElementKind::kUnsigned,
                                                                             a, b);
      AddIfOfType<float, double>(ElementKind::kFloat, a, b);
      AddIfOfType<std::complex<float>, std::complex<double>>(ElementKind::kComplex, a, b);
    }
    seen_ += a.bytes.size() / static_cast<std::size_t>(std::max(a.type.size, 1));
  }

  std::optional<std::string> Describe(const ValueSlice& slice) const {
    if (differing_ == 0) return std::nullopt;
    const bool single = slice.type == ElementType{ElementKind::kFloat, sizeof(float)} ||
                        slice.type == ElementType{ElementKind::kComplex, 2 * sizeof(float)};
    const std::string gap =
        single ? FormatNumber(static_cast<float>(largest_)) : FormatNumber(largest_);
    if (slice.shape.empty()) return first_pair_ + ", a difference of " + gap;
    return std::to_string(differing_) + " of " + Count(seen_, "element") +
           (differing_ == 1 ? " differs" : " differ") + "; the first, at index " +
           FormatIndex(first_, slice.shape) + ", is " + first_pair_ +
           "; the largest difference is " + gap + ", at index " + FormatIndex(worst_, slice.shape);
  }

 private:
  template <typename... Numbers>
  void AddIfOfType(ElementKind kind, const ValueSlice& a, const ValueSlice& b) {
    ((a.type == ElementType{kind, sizeof(Numbers)} ? AddAs<Numbers>(a.bytes, b.bytes) : void()),
     ...);
  }

  template <typename Number>
  void AddAs(const std::string& a, const std::string& b) {
    const auto at = [](const std::string& bytes, std::size_t i) {
      Number number{};
      std::memcpy(static_cast<void*>(&number), bytes.data() + i * sizeof number, sizeof number);
      return number;
    };
    for (std::size_t i = 0; i < std::min(a.size(), b.size()) / sizeof(Number); ++i) {
      const double distance = Distance(at(a, i), at(b, i));
      if (distance <= tolerance_) continue;
      if (differing_++ == 0) {
        first_ = seen_ + i;
        first_pair_ = ShowNumber(at(a, i)) + " against " + ShowNumber(at(b, i));
      }
      if (distance > largest_) {
        largest_ = distance;
        worst_ = seen_ + i;
      }
    }
  }

  double tolerance_;
  std::size_t seen_ = 0;
  std::size_t differing_ = 0;
  std::size_t first_ = 0;
  std::string first_pair_;
  std::size_t worst_ = 0;
  double largest_ = 0;
};

// The same for two texts, which may differ in length. It ends at the first difference.
class TextComparison {
 public:
  std::optional<std::string> Add(const ValueSlice& a, const ValueSlice& b) {
    const auto index =
        static_cast<std::size_t>(std::ranges::mismatch(a.bytes, b.bytes).in1 - a.bytes.begin());
    past_nul_ = past_nul_ || a.bytes.find('\0') < index;
    if (a.bytes == b.bytes && a.continued == b.continued) {
      seen_ += a.bytes.size();
      return std::nullopt;
    }
    const std::size_t start = index > kContext ? index - kContext : 0;
    const bool is_array = a.type.kind == ElementKind::kCharArray;
    const auto excerpt = [&](const ValueSlice& slice) {
      std::string part = slice.bytes.substr(start, 2 * kContext);
      // The padding of an array says nothing.
      if (is_array)
        part.erase(std::max(part.find_last_not_of('\0') + 1,
                            std::min(part.size(), past_nul_ ? index - start + 1 : 0)));
      const bool more = !is_array && (slice.continued || slice.bytes.size() > start + part.size());
      return (seen_ + start > 0 ? "...\"" : "\"") + ReplaceAll(part, {"\0", 1}, "\\0") +
             (more ? "\"..." : "\"");
    };
    return excerpt(a) + " against " + excerpt(b) + ", which first differ at index " +
           std::to_string(seen_ + index) +
           (is_array && past_nul_
                ? ". They differ only after a NUL. An array is compared whole; to "
                  "compare the C string in it, pass std::string(array)"
                : "");
  }

 private:
  std::size_t seen_ = 0;
  bool past_nul_ = false;
};

std::optional<std::string> CompareKinds(const ValueSlice& a, const ValueSlice& b) {
  if (a.dtype != b.dtype) return ShowShape(a) + " against " + ShowShape(b);
  if (a.path != b.path || a.type != b.type)
    return "one has a value where the other has none, or one of another type";
  if (IsText(a) || a.shape == b.shape) return std::nullopt;
  return (a.dtype.empty() ? "size " : "") + ShowShape(a) + " against " + ShowShape(b);
}

std::string AtPath(const ValueSlice& slice, const std::string& text) {
  return slice.path.empty() ? text : "at " + slice.path + ", " + text;
}

}  // namespace

std::optional<std::string> DescribeDifference(const StoredValue& a, const StoredValue& b,
                                              double tolerance) {
  NumberComparison numbers(tolerance);
  TextComparison texts;
  for (std::uint64_t in_a = a.begin(), in_b = b.begin();;) {
    const std::optional<ValueSlice> of_a = a.Read(in_a);
    const std::optional<ValueSlice> of_b = b.Read(in_b);
    if (!of_a && !of_b) return std::nullopt;
    if (!of_a || !of_b) return AtPath(of_a ? *of_a : *of_b, "only one has a value");
    std::optional<std::string> difference = CompareKinds(*of_a, *of_b);
    if (!difference && IsText(*of_a)) {
      difference = texts.Add(*of_a, *of_b);
    } else if (!difference) {
      numbers.Add(*of_a, *of_b);
      if (!of_a->continued) difference = numbers.Describe(*of_a);
    }
    if (difference) return AtPath(*of_a, *difference);
    if (of_a->continued) continue;
    numbers = NumberComparison(tolerance);
    texts = {};
  }
}

std::optional<std::string> DescribeFailedPrint(const StoredValue& value) {
  for (std::uint64_t position = value.begin(); const auto slice = value.Read(position);) {
    if (slice->type.kind != ElementKind::kFailedPrint || slice->continued) continue;
    const std::string& text = slice->bytes;
    return AtPath(*slice, "its printer made the stream fail after \"" +
                              text.substr(text.size() - std::min(text.size(), 2 * kContext)) +
                              "\"");
  }
  return std::nullopt;
}

}  // namespace ranktest::internal
