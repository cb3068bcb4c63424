// The instructions for whole numbers, bits and predicates.

#include <algorithm>
#include <functional>

#include "harness/emulator/kernels/lowering.h"

namespace ranktest::internal::ptx {
namespace {

S128 A(const Scalars& x) { return WholeNumber(x.a, x.instruction.source_type); }
S128 B(const Scalars& x) { return WholeNumber(x.b, x.instruction.source_type); }
int BitsOf(const Scalars& x) { return x.instruction.source_type.bits; }
U64 Saturated(S128 number) {
  return static_cast<U64>(std::clamp<S128>(number, INT32_MIN, INT32_MAX));
}

// For those whose low bits do not depend on the high ones.
template <typename Formula>
void Wrapping(Lowering& l) {
  BySize(l.type, [&]<typename T>(T) {
    l.Compute<T, T, T>(Formula(), l.AnyResult(), l.Source(1), l.Source(2));
  });
}

template <typename Formula>
void WrappingOfOne(Lowering& l) {
  BySize(l.type, [&]<typename T>(T) { l.Compute<T, T>(Formula(), l.AnyResult(), l.Source(1)); });
}

// `kTable` is the same for predicates.
template <typename Formula, U8 kTable>
void Bitwise(Lowering& l) {
  if (l.type.kind != Type::kPredicate) return Wrapping<Formula>(l);
  l.Logic(kTable, l.AnyResult(), l.Source(1), l.Source(2));
}

template <typename Formula>
void WithSign(Lowering& l) {
  ByWholeNumber(l.type, [&]<typename T>(T) {
    l.Compute<T, T, T>(Formula(), l.AnyResult(), l.Source(1), l.Source(2));
  });
}

constexpr U8 kTakesCarry = 1;
constexpr U8 kGivesCarry = 2;
constexpr U8 kSubtracts = 4;

void AddWithCarry(Warp& warp, const Instruction& instruction) {
  ForLanesOf(warp.active, [&](U32 lane) {
    const auto source = [&](U32 k) {
      return S128{Extended(warp.Get(instruction.r[k], lane), {Type::kBits, instruction.type.bits})};
    };
    const S128 second =
        source(2) + ((instruction.mode & kTakesCarry) != 0 ? warp.Get(kCarry, lane) : 0);
    const S128 sum = (instruction.mode & kSubtracts) != 0 ? source(1) - second : source(1) + second;
    warp.Set(instruction.r[0], lane, static_cast<U64>(sum));
    if ((instruction.mode & kGivesCarry) != 0)
      warp.Set(kCarry, lane, sum >> instruction.type.bits != 0 ? 1 : 0);
  });
}

// The last step of add, sub and mad, and of their forms with a carry.
void Sum(Lowering& l, Register a, Register b) {
  const bool subtracts = l.opcode().starts_with("sub");
  const int carries =
      (l.opcode().ends_with('c') ? kTakesCarry : 0) | (l.Takes("cc") ? kGivesCarry : 0);
  if (carries != 0) {
    l.Emit(AddWithCarry, {l.AnyResult(), a, b}).mode =
        static_cast<U8>(carries | (subtracts ? kSubtracts : 0));
  } else if (l.Takes("sat")) {
    l.EmitScalar(subtracts ? +[](const Scalars& x) { return Saturated(A(x) - B(x)); }
                           : +[](const Scalars& x) { return Saturated(A(x) + B(x)); },
                 {l.AnyResult(), a, b});
  } else {
    BySize(a.width == Width::kWide ? kU64 : kU32, [&]<typename T>(T) {
      subtracts ? l.Compute<T, T, T>(std::minus(), l.AnyResult(), a, b)
                : l.Compute<T, T, T>(std::plus(), l.AnyResult(), a, b);
    });
  }
}

void Add(Lowering& l) {
  const Register a = l.Source(1);
  Sum(l, a, l.Source(2));
}

template <typename T>
using Doubled = std::conditional_t<std::is_signed_v<T>, S64, U64>;

Register Product(Lowering& l, Register result) {
  const int part = l.TakesOneOf({"lo", "hi", "wide"});
  const Register a = l.Source(1);
  const Register b = l.Source(2);
  if (l.opcode().ends_with("24")) {
    const auto product = [](const Scalars& x) {
      const Type of{x.instruction.type.kind, 24};
      return Extended(x.a, of) * Extended(x.b, of) >> 16 * x.instruction.mode;
    };
    l.EmitScalar(product, {result, a, b}).mode = part == 1 ? 1 : 0;
  } else if (part == 0) {
    BySize(l.type, [&]<typename T>(T) { l.Compute<T, T, T>(std::multiplies(), result, a, b); });
  } else if (l.type.bits == 64) {
    l.EmitScalar([](const Scalars& x) { return static_cast<U64>(A(x) * B(x) >> 64); },
                 {result, a, b});
  } else if (const Value& factor = l.Operand(2)[0];
             part == 2 && l.type.bits == 32 && !factor.r && !factor.preset &&
             std::has_single_bit(factor.number.bits) && factor.number.bits < 1U << 31) {
    // Most indices are scaled so. g++ would multiply in half vectors, which are slow to read back.
    const Register shift = l.Constant(std::countr_zero(factor.number.bits), Width::kWide);
    const auto scale = [](auto x, U64 by) { return static_cast<U64>(x) << by; };
    l.type.kind == Type::kSigned ? l.Compute<U64, S32, U64>(scale, result, a, shift)
                                 : l.Compute<U64, U32, U64>(scale, result, a, shift);
  } else {
    ByWholeNumber(l.type, [&]<typename T>(T) {
      if constexpr (sizeof(T) < 8) {
        using Wide = std::conditional_t<sizeof(T) == 4, U64, U32>;
        part == 1 ? l.Compute<T, T, T>([](T x, T y) { return Doubled<T>{x} * y >> 8 * sizeof(T); },
                                       result, a, b)
                  : l.Compute<Wide, T, T>([](T x, T y) { return Doubled<T>{x} * y; }, result, a, b);
      }
    });
  }
  return result;
}

void MultiplyAndAdd(Lowering& l) {
  if (l.opcode() == "mad" && !l.Has("cc") && l.Takes("lo")) {
    BySize(l.type, [&]<typename T>(T) {
      l.Compute<T, T, T, T>([](T a, T b, T c) { return a * b + c; }, l.AnyResult(), l.Source(1),
                            l.Source(2), l.Source(3));
    });
    return;
  }
  const Register product = Product(l, l.Temporary(l.AnyResult().width));
  Sum(l, product, l.Source(3, product.width == Width::kWide ? kU64 : kU32));
}

// A double holds the quotient of any 32-bit numbers well enough, and its division vectorises. PTX
// leaves open what a division by 0 gives.
template <bool kGivesRest>
void Divide(Lowering& l) {
  if (l.type.bits != 32) {
    l.EmitScalar([](const Scalars& x) {
      if (x.b == 0) return UINT64_MAX;
      return static_cast<U64>(kGivesRest ? A(x) % B(x) : A(x) / B(x));
    });
    return;
  }
  const auto by_sign = [&]<typename T>(T) {
    const auto divide = [](T a, T b) {
      const auto quotient = static_cast<U32>(
          static_cast<S64>(static_cast<double>(a) / static_cast<double>(b == 0 ? 1 : b)));
      const U32 result =
          kGivesRest ? static_cast<U32>(a) - quotient * static_cast<U32>(b) : quotient;
      return b == 0 ? UINT32_MAX : result;
    };
    l.Compute<U32, T, T>(divide, l.AnyResult(), l.Source(1), l.Source(2));
  };
  Either<S32, U32>(l.type.kind == Type::kSigned, by_sign);
}

void ShiftLeft(Lowering& l) {
  BySize(l.type, [&]<typename T>(T) {
    const auto shift = [](T a, U32 by) {
      return (a << (by % (8 * sizeof(T)))) & -static_cast<T>(by < 8 * sizeof(T));
    };
    l.Compute<T, T, U32>(shift, l.AnyResult(), l.Source(1), l.Source(2, kU32));
  });
}

void ShiftRight(Lowering& l) {
  ByWholeNumber(l.type, [&]<typename T>(T) {
    const auto shift = [](T a, U32 by) {
      constexpr U32 kMost = 8 * sizeof(T) - 1;
      return a >> std::min(by, kMost) >> (by > kMost ? 1 : 0);
    };
    l.Compute<T, T, U32>(shift, l.AnyResult(), l.Source(1), l.Source(2, kU32));
  });
}

void FunnelShift(Lowering& l) {
  const bool is_left = l.TakesOneOf({"l", "r"}) == 0;
  Register by = l.Source(3);
  by = l.TakesOneOf({"clamp", "wrap"}) == 0
           ? l.Compute<U32, U32>([](U32 a) { return std::min(a, 32U); },
                                 l.Temporary(Width::kNarrow), by)
           : l.Compute<U32, U32, U32>(std::bit_and(), l.Temporary(Width::kNarrow), by,
                                      l.Constant(31));
  const auto left = [](U32 low, U32 high, U32 n) {
    return (U64{high} << 32 | low) << n % 64 >> 32;
  };
  const auto right = [](U32 low, U32 high, U32 n) { return (U64{high} << 32 | low) >> n % 64; };
  is_left ? l.Compute<U32, U32, U32, U32>(left, l.AnyResult(), l.Source(1), l.Source(2), by)
          : l.Compute<U32, U32, U32, U32>(right, l.AnyResult(), l.Source(1), l.Source(2), by);
}

U64 LowBits(U64 count) { return count >= 64 ? UINT64_MAX : (U64{1} << count) - 1; }

U64 ExtractField(const Scalars& x) {
  const auto length = static_cast<U8>(std::min<U64>(x.c % 256, 64));
  return length == 0 ? 0
                     : Extended(static_cast<U64>(A(x) >> std::min<U64>(x.b % 256, 64)),
                                {x.instruction.type.kind, length});
}

U64 InsertField(const Scalars& x) {
  if (x.c % 256 >= 64) return x.b;
  const U64 field = LowBits(x.d % 256) << x.c % 256;
  return (x.b & ~field) | (x.a << x.c % 256 & field);
}

U64 ReverseBits(const Scalars& x) {
  U64 reversed = 0;
  for (int bit = 0; bit < BitsOf(x); ++bit) reversed = reversed << 1 | (x.a >> bit & 1);
  return reversed;
}

U64 FindHighestBit(const Scalars& x) {
  const int width = 64 - std::countl_zero(A(x) < 0 ? ~x.a : x.a);
  if (width == 0) return UINT32_MAX;
  return static_cast<U64>(x.instruction.mode != 0 ? BitsOf(x) - width : width - 1);
}

// The nth set bit of `a` from `b` on, upwards or downwards by the sign of n.
U64 FindNthBit(const Scalars& x) {
  auto left = static_cast<S32>(x.c);
  if (left == 0) return x.b < 32 && (x.a >> x.b & 1) != 0 ? x.b : UINT32_MAX;
  const int step = left > 0 ? 1 : -1;
  for (auto bit = static_cast<U32>(x.b); bit < 32; bit += static_cast<U32>(step)) {
    if ((x.a >> bit & 1) != 0) left -= step;
    if (left == 0) return bit;
  }
  return UINT32_MAX;
}

U64 PermuteBytes(const Scalars& x) {
  U64 result = 0;
  for (int place = 0; place < 4; ++place) {
    const U64 choice = x.c >> 4 * place;
    const auto byte = static_cast<S8>((x.b << 32 | x.a) >> 8 * (choice % 8));
    result |= U64{static_cast<U8>((choice & 8) != 0 ? byte >> 7 : byte)} << 8 * place;
  }
  return result;
}

U64 LookUpBits(const Scalars& x) {
  U64 result = 0;
  ForLanesOf(x.d % 256, [&](U32 row) {
    result |= ((row & 4) != 0 ? x.a : ~x.a) & ((row & 2) != 0 ? x.b : ~x.b) &
              ((row & 1) != 0 ? x.c : ~x.c);
  });
  return result;
}

// For dp4a and dp2a. The mode has the bits of a's parts, and with 1 that b's upper bytes count.
U64 DotProduct(const Scalars& x) {
  const auto bits = static_cast<U8>(x.instruction.mode & ~1);
  U64 sum = x.c;
  for (int i = 0; i < 32 / bits; ++i)
    sum += Extended(x.a >> bits * i, {x.instruction.type.kind, bits}) *
           Extended(x.b >> 8 * (i + 2 * (x.instruction.mode & 1)),
                    {x.instruction.source_type.kind, 8});
  return sum;
}

// With the mode 1, a count above 31 wraps around.
U64 Clamped(const Scalars& x, U64 count) {
  return x.instruction.mode == 1 ? count % 32 : std::min<U64>(static_cast<U32>(count), 32);
}

template <auto kFunction>
void Scalar(Lowering& l) {
  l.EmitScalar(kFunction);
}

template <auto kFunction>
void ScalarThatClamps(Lowering& l) {
  const int mode = l.TakesOneOf({"clamp", "wrap"});
  l.EmitScalar(kFunction).mode = static_cast<U8>(mode);
}

constexpr auto kWholeNumberRows = std::to_array<OpcodeRow>({
    {"add", Add},
    {"addc", Add},
    {"sub", Add},
    {"subc", Add},
    {"mul", [](Lowering& l) { Product(l, l.AnyResult()); }},
    {"mul24", [](Lowering& l) { Product(l, l.AnyResult()); }},
    {"mad", MultiplyAndAdd},
    {"madc", MultiplyAndAdd},
    {"mad24", MultiplyAndAdd},
    {"div", Divide<false>},
    {"rem", Divide<true>},
    {"neg", WrappingOfOne<std::negate<>>},
    {"abs", Scalar<+[](const Scalars& x) { return A(x) < 0 ? -x.a : x.a; }>},
    {"min", WithSign<decltype([](auto a, auto b) { return a < b ? a : b; })>},
    {"max", WithSign<decltype([](auto a, auto b) { return a < b ? b : a; })>},
    {"sad", Scalar<+[](const Scalars& x) { return x.c + (A(x) < B(x) ? x.b - x.a : x.a - x.b); }>},
    {"and", Bitwise<std::bit_and<>, 0xc0>},
    {"or", Bitwise<std::bit_or<>, 0xfc>},
    {"xor", Bitwise<std::bit_xor<>, 0x3c>},
    {"not",
     [](Lowering& l) {
       if (l.type.kind != Type::kPredicate) return WrappingOfOne<std::bit_not<>>(l);
       l.Logic(0x0f, l.AnyResult(), l.Source(1));
     }},
    {"cnot", Scalar<+[](const Scalars& x) { return U64{x.a == 0}; }>},
    {"lop3", Scalar<LookUpBits>},
    {"shl", ShiftLeft},
    {"shr", ShiftRight},
    {"shf", FunnelShift},
    {"popc", Scalar<+[](const Scalars& x) { return static_cast<U64>(std::popcount(x.a)); }>},
    {"clz", Scalar<+[](const Scalars& x) {
       return static_cast<U64>(std::countl_zero(x.a) - (64 - BitsOf(x)));
     }>},
    {"brev", Scalar<ReverseBits>},
    {"bfind", [](Lowering& l) { l.EmitScalar(FindHighestBit).mode = l.Takes("shiftamt") ? 1 : 0; }},
    {"fns", Scalar<FindNthBit>},
    {"bfe", Scalar<ExtractField>},
    {"bfi", Scalar<InsertField>},
    {"bmsk", ScalarThatClamps<+[](const Scalars& x) {
       return LowBits(Clamped(x, x.b)) << Clamped(x, x.a);
     }>},
    {"szext", ScalarThatClamps<+[](const Scalars& x) {
       return ExtractField({x.instruction, x.a, 0, Clamped(x, x.b)});
     }>},
    {"prmt", Scalar<PermuteBytes>},
    {"dp4a", [](Lowering& l) { l.EmitScalar(DotProduct).mode = 8; }},
    {"dp2a",
     [](Lowering&
            l) { l.EmitScalar(DotProduct).mode = l.TakesOneOf({"lo", "hi"}) == 1 ? 17 : 16; }},
});

}  // namespace

std::span<const OpcodeRow> WholeNumberOpcodes() { return kWholeNumberRows; }

}  // namespace ranktest::internal::ptx
