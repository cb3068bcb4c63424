// The instructions that move, choose, compare and convert values of any type.

#include <algorithm>
#include <cmath>
#include <functional>

#include "harness/emulator/kernels/lowering.h"

namespace ranktest::internal::ptx {
namespace {

// ---- Moves ----

void Unpack(Lowering& l) {
  const std::size_t parts = l.Operand(0).size();
  const Register whole = l.Source(1);
  for (std::size_t i = 0; i < parts; ++i) {
    BySize(l.type, [&]<typename T>(T) {
      l.Compute<U32, T, U32>([](T a, U32 by) { return a >> by % (8 * sizeof(T)); },
                             l.Result(Width::kNarrow, 0, i), whole,
                             l.Constant(i * l.type.bits / parts));
    });
  }
}

void Pack(Lowering& l) {
  const Values& parts = l.Operand(1);
  const auto bits = static_cast<U8>(l.type.bits / parts.size());
  Demand(bits >= 8 && bits <= 32);
  const auto part = [&](std::size_t i) { return l.InRegister(parts[i], {Type::kBits, bits}); };
  if (parts.size() == 4) {
    const auto pack = [](const Scalars& x) {
      const int by = x.instruction.source_type.bits;
      return x.a | (x.b | (x.c | x.d << by) << by) << by;
    };
    l.EmitScalar(pack, {l.AnyResult(), part(0), part(1), part(2), part(3)}).source_type.bits = bits;
  } else if (bits == 32) {
    l.Compute<U64, U32, U32>([](U64 low, U64 high) { return low | high << 32; }, l.AnyResult(),
                             part(0), part(1));
  } else {
    l.Compute<U32, U32, U32, U32>(
        [](U32 low, U32 high, U32 by) { return (low & ((1U << by % 32) - 1)) | high << by % 32; },
        l.AnyResult(), part(0), part(1), l.Constant(bits));
  }
}

void Move(Lowering& l) {
  if (l.Operand(0).size() > 1) return Unpack(l);
  if (l.Operand(1).size() > 1) return Pack(l);
  l.type.kind == Type::kPredicate ? l.Logic(0xf0, l.AnyResult(), l.Source(1))
                                  : l.Move(l.AnyResult(), l.Source(1));
}

void Choose(Lowering& l, Register first, Register second, Register takes_first) {
  BySize(l.type, [&]<typename T>(T) {
    l.Compute<T, T, T, bool>([](T a, T b, bool c) { return c ? a : b; }, l.AnyResult(), first,
                             second, takes_first);
  });
}

// ---- Comparisons ----

// The others are these with their operands swapped, or their result inverted.
enum class Relation : U8 { kLess, kEqual, kLessOrEqual, kLessOrGreater, kOrdered };
struct Comparison {
  std::string_view name;
  Relation relation;
  bool swaps = false;
  bool inverts = false;
};
constexpr auto kComparisons =
    std::to_array<Comparison>({{"eq", Relation::kEqual},
                               {"neu", Relation::kEqual, false, true},
                               {"ne", Relation::kLessOrGreater},
                               {"equ", Relation::kLessOrGreater, false, true},
                               {"lt", Relation::kLess},
                               {"lo", Relation::kLess},
                               {"geu", Relation::kLess, false, true},
                               {"gt", Relation::kLess, true},
                               {"hi", Relation::kLess, true},
                               {"leu", Relation::kLess, true, true},
                               {"le", Relation::kLessOrEqual},
                               {"ls", Relation::kLessOrEqual},
                               {"gtu", Relation::kLessOrEqual, false, true},
                               {"ge", Relation::kLessOrEqual, true},
                               {"hs", Relation::kLessOrEqual, true},
                               {"ltu", Relation::kLessOrEqual, true, true},
                               {"num", Relation::kOrdered},
                               {"nan", Relation::kOrdered, false, true}});

Comparison TakeComparison(Lowering& l) {
  const auto* const found =
      std::ranges::find_if(kComparisons, [&](const Comparison& c) { return l.Takes(c.name); });
  Demand(found != kComparisons.end());
  return *found;
}

// Of a pair, it takes the half at `shift`.
Register AsFloat(Lowering& l, Register result, Register from, Type type, U64 shift = 0) {
  if (type.kind == Type::kBrain)
    return l.Compute<U32, U32, U32>([](U32 a, U32 by) { return a >> by % 32 << 16; }, result, from,
                                    l.Constant(shift));
  const auto widen = [](U32 pair, U32 by) {
    const U32 half = pair >> by % 32;
    const U32 size = half & 0x7fff;
    // A subnormal is a multiple of 2^-24, and any other needs only its exponent moved.
    const U32 normal = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
    const auto tiny = std::bit_cast<U32>(static_cast<float>(static_cast<S32>(size)) * 0x1p-24F);
    return (half & 0x8000) << 16 | (size < 0x400 ? tiny : normal);
  };
  return l.Compute<U32, U32, U32>(widen, result, from, l.Constant(shift));
}

Register Compare(Lowering& l, Comparison how, Register result, Register a, Register b, Type type) {
  if (how.swaps) std::swap(a, b);
  if (type.is_real()) {
    ByNativeReal(type, [&]<typename T>(T) {
      if (how.relation == Relation::kLess) l.Compute<bool, T, T>(std::less(), result, a, b);
      if (how.relation == Relation::kEqual) l.Compute<bool, T, T>(std::equal_to(), result, a, b);
      if (how.relation == Relation::kLessOrEqual)
        l.Compute<bool, T, T>(std::less_equal(), result, a, b);
      if (how.relation == Relation::kLessOrGreater)
        l.Compute<bool, T, T>([](T x, T y) { return (x < y) | (x > y); }, result, a, b);
      if (how.relation == Relation::kOrdered)
        l.Compute<bool, T, T>([](T x, T y) { return (x <= y) | (x > y); }, result, a, b);
    });
  } else {
    // Without NaN, two relations will do.
    if (how.relation == Relation::kLessOrEqual) std::swap(a, b);
    how.inverts = how.inverts != (how.relation >= Relation::kLessOrEqual);
    const bool is_order = how.relation == Relation::kLess || how.relation == Relation::kLessOrEqual;
    ByWholeNumber(type, [&]<typename T>(T) {
      using Bits = std::make_unsigned_t<T>;
      is_order ? l.Compute<bool, T, T>(std::less(), result, a, b)
               : l.Compute<bool, Bits, Bits>(std::equal_to(), result, a, b);
    });
  }
  l.builder.kernel.code.back().target = how.inverts ? kAllLanes : 0;
  return result;
}

// For setp and set. It gives the two results of the first: for a pair those of its halves, and
// otherwise the comparison and its opposite.
void CompareSources(Lowering& l, Register first, Register second) {
  const Comparison how = TakeComparison(l);
  const int join = l.TakesOneOf({"and", "or", "xor"});
  const Type type = l.source_type;
  std::array sources{l.Source(1), l.Source(2)};
  if (l.Takes("ftz")) {
    for (Register& r : sources) r = l.FlushSubnormal(l.Temporary(Width::kNarrow), r, type);
  }
  const auto compare = [&](Register result, U64 shift) {
    if (type.bits != 16 || !type.is_real())
      return Compare(l, how, result, sources[0], sources[1], type);
    const auto widened = [&](Register r) {
      return AsFloat(l, l.Temporary(Width::kNarrow), r, type, shift);
    };
    return Compare(l, how, result, widened(sources[0]), widened(sources[1]), kF32);
  };
  if (join < 0 && second == kPredicateSink) {
    compare(first, 0);
    return;
  }
  const Register holds = compare(l.Temporary(Width::kPredicate), 0);
  const Register other = type.is_pair ? compare(l.Temporary(Width::kPredicate), 16)
                                      : l.Logic(0x0f, l.Temporary(Width::kPredicate), holds);
  const Register with =
      join < 0 ? kTrue : l.Logic(0xf0, l.Temporary(Width::kPredicate), l.Source(3, kPredicateType));
  const U8 table =
      std::array<U8, 3>{0xc0, 0xfc, 0x3c}.at(static_cast<std::size_t>(std::max(join, 0)));
  l.Logic(table, first, holds, with);
  l.Logic(table, second, other, with);
}

void Set(Lowering& l) {
  const Register first = l.Temporary(Width::kPredicate);
  const Register second = l.source_type.is_pair ? l.Temporary(Width::kPredicate) : kPredicateSink;
  CompareSources(l, first, second);
  U64 yes = l.source_type.is_pair ? UINT16_MAX : UINT32_MAX;
  if (l.type.is_real()) yes = BitsOfReal(1, l.type);
  const auto choose = [](U32 low, U32 high, bool a, bool b) {
    return (a ? low : 0) | (b ? high : 0);
  };
  l.Compute<U32, U32, U32, bool, bool>(choose, l.AnyResult(), l.Constant(yes),
                                       l.Constant(l.source_type.is_pair ? yes << 16 : 0), first,
                                       second);
}

void ChooseBySign(Lowering& l) {
  Register sign = l.Source(3);
  if (l.Takes("ftz")) sign = l.FlushSubnormal(l.Temporary(Width::kNarrow), sign, l.source_type);
  const Register takes_first =
      Compare(l, {"", Relation::kLessOrEqual}, l.Temporary(Width::kPredicate), l.Constant(0), sign,
              l.source_type);
  Choose(l, l.Source(1, l.type), l.Source(2, l.type), takes_first);
}

// ---- Conversions ----

// Extends the low bits to the whole register.
Register Extend(Lowering& l, Register result, Register from, Type type) {
  if (type.bits == 64) return l.Move(result, from);
  const auto extend = [&]<typename T>(T) {
    result.width == Width::kWide ? l.Compute<U64, T>(std::identity(), result, from)
                                 : l.Compute<U32, T>(std::identity(), result, from);
  };
  if (from.width == Width::kWide) from = l.Move(l.Temporary(Width::kNarrow), from);
  const auto by_sign = [&]<typename T>(T zero) {
    type.kind == Type::kSigned ? extend(zero) : extend(std::make_unsigned_t<T>());
  };
  if (type.bits == 8) by_sign(S8());
  if (type.bits == 16) by_sign(S16());
  if (type.bits == 32) by_sign(S32());
  return result;
}

U64 ClampedTo(Type type, S128 number) {
  const S128 count = S128{1} << type.bits;
  return static_cast<U64>(type.kind == Type::kSigned ? std::clamp(number, -count / 2, count / 2 - 1)
                                                     : std::clamp<S128>(number, 0, count - 1));
}

void WholeToWhole(Lowering& l, Register from) {
  if (l.Takes("sat")) {
    l.EmitScalar(
        [](const Scalars& x) {
          return ClampedTo(x.instruction.type, WholeNumber(x.a, x.instruction.source_type));
        },
        {l.AnyResult(), from});
    return;
  }
  const Register result = l.AnyResult();
  if (l.type.bits > l.source_type.bits) from = Extend(l, result, from, l.source_type);
  if (from != result || l.type.bits < 32 || l.type.width() != result.width)
    Extend(l, result, from, l.type);
}

void WholeToReal(Lowering& l, Register from, Rounding rounding) {
  if (l.type.is_native_real() && rounding == Rounding::kNearest && l.source_type.bits >= 16) {
    ByNativeReal(l.type, [&]<typename To>(To) {
      ByWholeNumber(l.source_type, [&]<typename From>(From) {
        l.Compute<To, From>(std::identity(), l.AnyResult(), from);
      });
    });
    return;
  }
  const auto convert = [](const Scalars& x) {
    const S128 number = WholeNumber(x.a, x.instruction.source_type);
    const auto how = static_cast<Rounding>(x.instruction.mode);
    double near = x.instruction.source_type.kind == Type::kSigned
                      ? static_cast<double>(static_cast<S64>(x.a))
                      : static_cast<double>(x.a);
    const S128 error = number - static_cast<S128>(near);
    const double beyond = std::nextafter(near, error > 0 ? INFINITY : -INFINITY);
    const bool goes_up = how == Rounding::kUp || (how == Rounding::kToZero && number < 0);
    // For a smaller type it is made odd, so that rounding twice does no harm.
    const bool moves = x.instruction.type.bits == 64
                           ? how != Rounding::kNearest && goes_up == (error > 0)
                           : std::bit_cast<U64>(near) % 2 == 0;
    return BitsOfReal(error != 0 && moves ? beyond : near, x.instruction.type, how);
  };
  l.EmitScalar(convert, {l.AnyResult(), from}).mode = static_cast<U8>(rounding);
}

Register RoundToWhole(Lowering& l, Register result, Register from, Rounding rounding) {
  ByNativeReal(l.source_type, [&]<typename T>(T) {
    if (rounding == Rounding::kNearest)
      l.Compute<T, T>([](T a) { return std::nearbyint(a); }, result, from);
    if (rounding == Rounding::kToZero)
      l.Compute<T, T>([](T a) { return std::trunc(a); }, result, from);
    if (rounding == Rounding::kDown)
      l.Compute<T, T>([](T a) { return std::floor(a); }, result, from);
    if (rounding == Rounding::kUp) l.Compute<T, T>([](T a) { return std::ceil(a); }, result, from);
  });
  return result;
}

// By PTX's manual, NaN gives 0, but from a double or into 64 bits only the highest bit.
void RealToWhole(Lowering& l, Register from) {
  l.Takes("sat");
  if (l.source_type == kF32 && l.type == Type{Type::kSigned, 32} &&
      l.AnyResult().width == Width::kNarrow) {
    const auto convert = [](float a) {
      const auto within = static_cast<S32>(std::abs(a) < 0x1p31F ? a : 0);
      const S32 not_too_low = a <= -0x1p31F ? INT32_MIN : within;
      return a >= 0x1p31F ? INT32_MAX : not_too_low;
    };
    l.Compute<S32, float>(convert, l.AnyResult(), from);
    return;
  }
  const auto convert = [](const Scalars& x) {
    const Type to = x.instruction.type;
    const double number = RealNumber(x.a, x.instruction.source_type);
    if (std::isnan(number))
      return to.bits == 64 || x.instruction.source_type.bits == 64 ? U64{1} << (to.bits - 1) : 0;
    return ClampedTo(to, static_cast<S128>(std::clamp(number, -0x1p65, 0x1p65)));
  };
  l.EmitScalar(convert, {l.AnyResult(), from});
}

void RealToReal(Lowering& l, Register from, Register second, Rounding rounding) {
  if (l.type.is_native_real()) {
    ByNativeReal(l.type, [&]<typename To>(To) {
      ByNativeReal(l.source_type, [&]<typename From>(From) {
        l.Compute<To, From>(std::identity(), l.AnyResult(), from);
      });
    });
    l.RoundLast(rounding);
    return;
  }
  if (l.type == Type{Type::kBrain, 16} && l.source_type == kF32 && rounding == Rounding::kNearest) {
    l.Compute<U32, U32>(
        [](U32 a) {
          return (a & 0x7fffffff) > 0x7f800000 ? 0x7fff : (a + 0x7fff + (a >> 16 & 1)) >> 16;
        },
        l.AnyResult(), from);
    return;
  }
  const auto convert = [](const Scalars& x) {
    const auto one = [&](U64 bits) {
      return BitsOfReal(RealNumber(bits, x.instruction.source_type), x.instruction.type,
                        static_cast<Rounding>(x.instruction.mode));
    };
    return x.instruction.type.is_pair ? one(x.a) << 16 | one(x.b) : one(x.a);
  };
  l.EmitScalar(convert, {l.AnyResult(), from, second}).mode = static_cast<U8>(rounding);
}

void Convert(Lowering& l) {
  Demand(l.has_two_types && l.size() == (l.type.is_pair ? 3 : 2) && !l.source_type.is_pair &&
         std::min(l.type.bits, l.source_type.bits) >= 8);
  Register from = l.Source(1);
  if (!l.type.is_real() && !l.source_type.is_real()) return WholeToWhole(l, from);
  const Rounding rounding =
      l.Takes("rna") ? Rounding::kNearestAway : l.TakeRounding().value_or(Rounding::kNearest);
  Demand(rounding != Rounding::kNearestAway || l.type.kind == Type::kTensor);
  const bool flushes = l.Takes("ftz");
  if (flushes && l.source_type == kF32)
    from = l.FlushSubnormal(l.Temporary(Width::kNarrow), from, kF32);
  if (l.source_type.is_real() && l.source_type.bits == 16) {
    from = AsFloat(l, l.Temporary(Width::kNarrow), from, l.source_type);
    l.source_type = kF32;
  }
  if (const int whole = l.TakesOneOf({"rni", "rzi", "rmi", "rpi"}); whole >= 0)
    from = RoundToWhole(l, l.Temporary(from.width), from, static_cast<Rounding>(whole));
  if (!l.type.is_real()) return RealToWhole(l, from);
  l.source_type.is_real() ? RealToReal(l, from, l.type.is_pair ? l.Source(2) : from, rounding)
                          : WholeToReal(l, from, rounding);
  if (flushes && l.type == kF32) l.FlushSubnormal(l.AnyResult(), l.AnyResult(), kF32);
  if (l.Takes("sat")) Saturate(l, l.AnyResult());
  if (l.Takes("relu")) Rectify(l, l.AnyResult());
}

constexpr auto kConversionRows = std::to_array<OpcodeRow>({
    {"mov", Move},
    {"selp", [](Lowering& l) { Choose(l, l.Source(1), l.Source(2), l.Source(3, kPredicateType)); }},
    {"slct", ChooseBySign},
    {"setp",
     [](Lowering& l) {
       CompareSources(l, l.Result(Width::kPredicate), l.Result(Width::kPredicate, 0, 1));
     }},
    {"set", Set},
    {"cvt", Convert},
});

}  // namespace

std::span<const OpcodeRow> ConversionOpcodes() { return kConversionRows; }

}  // namespace ranktest::internal::ptx
