// The types of PTX, and how their values are held in 64 bits.
#pragma once

#include <cstdint>
#include <string_view>

namespace ranktest::internal::ptx {

using U8 = std::uint8_t;
using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;
using S8 = std::int8_t;
using S16 = std::int16_t;
using S32 = std::int32_t;
using S64 = std::int64_t;
__extension__ using S128 = __int128;

// How a register is held.
enum class Width : U8 { kNarrow, kWide, kPredicate };

struct Type {
  // The last three are floating-point types: IEEE's, bfloat16 and TensorFloat.
  enum Kind : U8 { kNone, kPredicate, kBits, kUnsigned, kSigned, kFloat, kBrain, kTensor };

  Kind kind = kNone;
  U8 bits = 0;
  bool is_pair = false;  // Of two numbers of `bits` each.

  bool is_real() const { return kind >= kFloat; }
  // Whether the host has it as float or double.
  bool is_native_real() const { return kind == kFloat && bits >= 32; }
  U32 bytes() const { return bits / (is_pair ? 4U : 8U); }
  Width width() const;
  bool operator==(const Type&) const = default;
};

inline constexpr Type kPredicateType{Type::kPredicate, 1};
inline constexpr Type kU32{Type::kUnsigned, 32};
inline constexpr Type kU64{Type::kUnsigned, 64};
inline constexpr Type kF32{Type::kFloat, 32};
inline constexpr Type kF64{Type::kFloat, 64};

// For a name without its dot. Any other word gives kNone.
Type TypeNamed(std::string_view name);

// Drops the bits beyond the type's, and extends its sign.
inline U64 Extended(U64 value, Type type) {
  const int spare = 64 - (type.is_pair ? 2 * type.bits : type.bits);
  return type.kind == Type::kSigned ? static_cast<U64>(static_cast<S64>(value << spare) >> spare)
                                    : value << spare >> spare;
}
// The number that an extended value stands for.
inline S128 WholeNumber(U64 value, Type type) {
  return type.kind == Type::kSigned ? S128{static_cast<S64>(value)} : S128{value};
}

// In the order of PTX's names: rn, rz, rm, rp and rna.
enum class Rounding : U8 { kNearest, kToZero, kDown, kUp, kNearestAway };

// For a pair, these two are about its lower half.
double RealNumber(U64 bits, Type type);
U64 BitsOfReal(double number, Type type, Rounding rounding = Rounding::kNearest);

}  // namespace ranktest::internal::ptx
