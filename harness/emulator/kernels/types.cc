#include "harness/emulator/kernels/types.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

namespace ranktest::internal::ptx {
namespace {

struct Format {
  int exponent_bits;
  int fraction_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  U64 infinity() const { return ((U64{1} << exponent_bits) - 1) << fraction_bits; }
  U64 sign() const { return U64{1} << (exponent_bits + fraction_bits); }
};
constexpr Format kHalf{5, 10};

double PowerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<U64>(exponent + 1023) << 52);
}

U64 Narrowed(double number, Format format, Rounding rounding) {
  if (std::isnan(number)) return format.sign() - 1;
  const bool is_negative = std::signbit(number);
  const U64 sign = is_negative ? format.sign() : 0;
  if (std::isinf(number)) return sign | format.infinity();
  const int exponent = std::max(static_cast<int>(std::bit_cast<U64>(number) >> 52 & 0x7ff) - 1023,
                                1 - format.bias());
  const double scaled = std::abs(number) * PowerOfTwo(format.fraction_bits - exponent);
  const auto whole = static_cast<U64>(scaled);
  const double rest = scaled - static_cast<double>(whole);
  const bool is_to_nearest = rounding == Rounding::kNearest || rounding == Rounding::kNearestAway;
  const bool is_outwards = rounding == (is_negative ? Rounding::kDown : Rounding::kUp);
  const bool goes_up =
      is_to_nearest
          ? rest > 0.5 || (rest == 0.5 && (whole % 2 == 1 || rounding == Rounding::kNearestAway))
          : is_outwards && rest > 0;
  const U64 bits = (static_cast<U64>(exponent + format.bias() - 1) << format.fraction_bits) +
                   whole + (goes_up ? 1 : 0);
  return sign | std::min(bits, format.infinity() - (is_to_nearest || is_outwards ? 0 : 1));
}

double HalfNumber(U64 bits) {
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const U64 fraction = bits & 1023;
  double size = static_cast<double>(fraction + (exponent == 0 ? 0 : 1024)) *
                PowerOfTwo(std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits & kHalf.sign()) != 0 ? -size : size;
}

}  // namespace

Width Type::width() const {
  if (kind == kPredicate) return Width::kPredicate;
  return bits == 64 ? Width::kWide : Width::kNarrow;
}

Type TypeNamed(std::string_view name) {
  using enum Type::Kind;
  static constexpr auto kTypes =
      std::to_array<std::pair<std::string_view, Type>>({{"b32", {kBits, 32}},
                                                        {"u32", kU32},
                                                        {"s32", {kSigned, 32}},
                                                        {"f32", kF32},
                                                        {"b64", {kBits, 64}},
                                                        {"u64", kU64},
                                                        {"s64", {kSigned, 64}},
                                                        {"f64", kF64},
                                                        {"b16", {kBits, 16}},
                                                        {"u16", {kUnsigned, 16}},
                                                        {"s16", {kSigned, 16}},
                                                        {"f16", {kFloat, 16}},
                                                        {"b8", {kBits, 8}},
                                                        {"u8", {kUnsigned, 8}},
                                                        {"s8", {kSigned, 8}},
                                                        {"pred", kPredicateType},
                                                        {"f16x2", {kFloat, 16, true}},
                                                        {"bf16", {kBrain, 16}},
                                                        {"bf16x2", {kBrain, 16, true}},
                                                        {"tf32", {kTensor, 32}}});
  const auto* const found =
      std::ranges::find(kTypes, name, &std::pair<std::string_view, Type>::first);
  return found == kTypes.end() ? Type() : found->second;
}

double RealNumber(U64 bits, Type type) {
  if (type.bits == 64) return std::bit_cast<double>(bits);
  if (type.kind == Type::kFloat && type.bits == 16) return HalfNumber(bits);
  return std::bit_cast<float>(static_cast<U32>(bits << (32 - type.bits)));
}

U64 BitsOfReal(double number, Type type, Rounding rounding) {
  if (type.bits == 64) return std::bit_cast<U64>(number);
  if (type.kind == Type::kTensor) return Narrowed(number, {8, 10}, rounding) << 13;
  if (type.kind == Type::kBrain) return Narrowed(number, {8, 7}, rounding);
  return Narrowed(number, type.bits == 16 ? kHalf : Format{8, 23}, rounding);
}

}  // namespace ranktest::internal::ptx
