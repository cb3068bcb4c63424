// Floating-point types of one or two bytes, as far as storing and converting them goes.
#pragma once

#include <cstdint>
#include <cstring>

namespace ranktest::detail {

// What becomes of a value that is too large.
enum class Overflow : std::uint8_t {
  kToInfinity,
  kSaturates,
  // The same, in a type that has no infinity. Its largest exponent holds numbers, and one NaN.
  kSaturatesWithoutInfinity,
};

template <typename Bits, unsigned kExponentBits, Overflow kOverflow = Overflow::kToInfinity>
class SmallFloat {
 public:
  SmallFloat() = default;

  // It rounds to the nearest, and a tie to even.
  explicit SmallFloat(float value) {
    std::uint32_t wide = 0;
    std::memcpy(&wide, &value, sizeof wide);
    const std::uint32_t magnitude = wide & ~(1U << 31);
    bits_ = static_cast<Bits>((wide >> 31 << kValueBits) |
                              (magnitude > kWideInfinity ? kNan : Narrow(magnitude)));
  }

  explicit operator float() const {
    const std::uint32_t magnitude = bits_ & kNan;
    std::uint32_t wide = (magnitude + kRebias) << kDroppedBits;
    if (magnitude > kLargest) {
      wide = kWideInfinity | (magnitude & kFractionMask) << kDroppedBits;
    } else if (magnitude <= kFractionMask) {
      // Zero or subnormal: the smallest exponent, less the leading one that it brings.
      const float value =
          AsFloat(wide + (1U << 23)) - AsFloat((kRebias << kDroppedBits) + (1U << 23));
      std::memcpy(&wide, &value, sizeof wide);
    }
    return AsFloat(wide | std::uint32_t{bits_} >> kValueBits << 31);
  }

 private:
  static constexpr unsigned kValueBits = 8 * sizeof(Bits) - 1;
  static constexpr unsigned kFractionBits = kValueBits - kExponentBits;
  static constexpr unsigned kDroppedBits = 23 - kFractionBits;
  static constexpr std::uint32_t kFractionMask = (1U << kFractionBits) - 1;
  static constexpr std::uint32_t kNan = (1U << kValueBits) - 1;
  static constexpr std::uint32_t kLargest =
      (kOverflow == Overflow::kSaturatesWithoutInfinity ? kNan : kNan - kFractionMask) - 1;
  // A float's exponent less this type's, in the place of the latter.
  static constexpr std::uint32_t kRebias = (128 - (1U << (kExponentBits - 1))) << kFractionBits;
  static constexpr std::uint32_t kWideInfinity = 0xffU << 23;

  static float AsFloat(std::uint32_t wide) {
    float value = 0;
    std::memcpy(&value, &wide, sizeof value);
    return value;
  }

  static std::uint32_t RoundOff(std::uint32_t value, unsigned bits) {
    return bits > 30 ? 0 : (value + (1U << (bits - 1)) - 1 + (value >> bits & 1)) >> bits;
  }

  static std::uint32_t Narrow(std::uint32_t magnitude) {
    constexpr std::uint32_t kLowestExponent = (kRebias >> kFractionBits) + 1;
    const std::uint32_t exponent = magnitude >> 23;
    if (kRebias != 0 && exponent < kLowestExponent)
      return RoundOff((magnitude & 0x7fffff) | 1U << 23, kDroppedBits + kLowestExponent - exponent);
    const std::uint32_t narrow = RoundOff(magnitude, kDroppedBits) - kRebias;
    return narrow <= kLargest ? narrow : kLargest + (kOverflow == Overflow::kToInfinity ? 1 : 0);
  }

  Bits bits_;
};

using Float16 = SmallFloat<std::uint16_t, 5>;
using Bfloat16 = SmallFloat<std::uint16_t, 8>;
// As NCCL converts to them.
using Float8E4m3 = SmallFloat<std::uint8_t, 4, Overflow::kSaturatesWithoutInfinity>;
using Float8E5m2 = SmallFloat<std::uint8_t, 5, Overflow::kSaturates>;

}  // namespace ranktest::detail
