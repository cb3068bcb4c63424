// Each instruction against the host's arithmetic, on edge values and seeded ones, with each set of
// the processor's instructions. ci/compare-gpus holds a real GPU to the same formulas.

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <random>

#include "harness/support/base/text.h"
#include "tests/emulator/kernels/rows.h"
#include "tests/emulator/kernels/support.h"

namespace ranktest::internal::ptx {
namespace {

// The host's own types for PTX's small ones.
__extension__ using Half = _Float16;
enum class Brain : U16 {};

template <typename T>
T FromBits(U64 bits) {
  if constexpr (std::is_same_v<T, bool>) return bits % 2 == 1;
  T value{};
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <typename T>
U64 ToBits(T value) {
  U64 bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

float AsFloat(Brain value) { return FromBits<float>(ToBits(value) << 16); }
Brain AsBrain(long double value) {
  const int shift = 7 - std::clamp(std::ilogb(value), -126, 128);
  return std::isnan(value) ? Brain{0x7fff}
                           : FromBits<Brain>(ToBits(static_cast<float>(std::ldexp(
                                                 std::rint(std::ldexp(value, shift)), -shift))) >>
                                             16);
}

template <typename T>
bool IsNan(U64 bits) {
  if constexpr (std::is_same_v<T, Brain>) return std::isnan(AsFloat(FromBits<T>(bits)));
  if constexpr (!std::is_integral_v<T> && !std::is_enum_v<T>)
    return std::isnan(static_cast<double>(FromBits<T>(bits)));
  return false;
}

template <typename T>
U64 Draw(std::mt19937_64& random) {
  constexpr int kBits = 8 * sizeof(T);
  const U64 choice = random() % 4;
  if (choice == 0) return random();
  if constexpr (std::is_integral_v<T>) {
    if (choice == 1) return random() % 70;
    return (U64{1} << (choice == 2 ? kBits - 1 : random() % kBits) >> random() % 2 * 63) +
           random() % 3 - 1;
  } else {
    constexpr auto kEdges = std::to_array<double>({0,
                                                   1,
                                                   0.5,
                                                   1.5,
                                                   2.5,
                                                   255.5,
                                                   65504,
                                                   65520,
                                                   0x1p-14,
                                                   0x1p-24,
                                                   0x1p31,
                                                   0x1p32,
                                                   0x1p63,
                                                   0x1p64,
                                                   0x1p-126,
                                                   0x1p-149,
                                                   0x1.fffffep127,
                                                   0x1p-1074,
                                                   0x1.fffffffffffffp1023,
                                                   INFINITY,
                                                   NAN});
    const double number = (choice == 1 ? kEdges.at(random() % kEdges.size())
                                       : std::ldexp(static_cast<double>(random() % 4096),
                                                    static_cast<int>(random() % 24) - 16)) *
                          (random() % 2 == 0 ? 1 : -1);
    if constexpr (std::is_same_v<T, Brain>)
      return ToBits(AsBrain(number));
    else
      return ToBits(static_cast<T>(number));
  }
}

struct OperandKind {
  std::size_t bytes;  // 0 for a predicate.
  U64 (*draw)(std::mt19937_64&);
  bool (*is_nan)(U64);

  template <typename T>
  static OperandKind Of() {
    return {std::is_same_v<T, bool> ? 0 : sizeof(T), Draw<T>, IsNan<T>};
  }
  std::string Name() const {
    return bytes == 0 ? ".pred" : ".b" + std::to_string(8 * std::max<std::size_t>(bytes, 2));
  }
};

// The statement has the result d, and the sources a, b, c and e.
std::string KernelFor(const std::string& statement, const std::vector<OperandKind>& kinds) {
  std::string text = ".reg .b32 bit;\n.reg .pred rests, spare;\n";
  for (std::size_t k = 0; k < kinds.size(); ++k) {
    const std::string name(1, "dabce"[k]);
    const std::string place = "[%p+" + std::to_string(8 * k) + "];\n";
    text += ".reg " + kinds[k].Name() + " " + name + ";\n";
    if (kinds[k].bytes == 0) {
      text += "ld.u32 bit, " + place;
      text += "and.b32 bit, bit, 1;\nsetp.ne.u32 " + name + ", bit, 0;\n";
    } else {
      text += "ld" + kinds[k].Name() + " " + name + ", ";
      text += place;
    }
  }
  // Some lanes of the later warps rest, and must keep their value.
  text += "and.b32 bit, %t, 513;\nsetp.eq.u32 rests, bit, 513;\n@!rests " + statement + ";\n";
  return KernelWith(text + (kinds[0].bytes == 0 ? "selp.u32 bit, 1, 0, d;\nst.u32 [%p], bit;"
                                                : "st" + kinds[0].Name() + " [%p], d;"),
                    40);
}

void CompareWithHost(const std::string& opcode, const std::vector<OperandKind>& kinds,
                     const std::function<U64(const U64*)>& expected) {
  // PTX does not define their bits.
  if (IsRealGpu() && Contains(opcode, ".approx")) return;
  constexpr U32 kThreads = 1021;
  const std::string statement =
      Contains(opcode, " ")
          ? opcode
          : opcode + std::string(" d, a, b, c, e").substr(0, 3 * kinds.size() - 1);
  const U64 kept = kinds[0].bytes == 0 ? 1 : UINT64_MAX >> (64 - 8 * kinds[0].bytes);
  for (int way = 0; way < WaysToRun(); ++way) {
    std::vector<Row> rows(kThreads);
    std::mt19937_64 random(static_cast<U64>(way));
    std::vector<U64> wanted;
    for (U32 t = 0; t < kThreads; ++t) {
      for (std::size_t k = 0; k < kinds.size(); ++k)
        rows[t].at(k) = k == 2 && t % 8 == 0 ? rows[t][1] : kinds[k].draw(random);
      wanted.push_back(((t & 513) == 513 ? rows[t][0] : expected(&rows[t][1])) & kept);
    }
    std::vector<Row> results = rows;
    ASSERT_EQ(RunOnRows(KernelFor(statement, kinds), way, results), "") << statement;
    for (U32 t = 0; t < kThreads; ++t) {
      const U64 got = results[t][0] & kept;
      // NVIDIA's compiler drops the guard of set and testp.
      if (IsRealGpu() && (t & 513) == 513) continue;
      if (got == wanted[t] || (kinds[0].is_nan(got) && kinds[0].is_nan(wanted[t]))) continue;
      ADD_FAILURE() << statement << " in way " << way << std::hex << " gives " << got << " and not "
                    << wanted[t] << " for " << rows[t][1] << ", " << rows[t][2] << ", "
                    << rows[t][3];
      break;
    }
  }
}

// The types of the operands are those of the function's.
template <typename Result, typename... Sources>
void CheckWith(const std::string& opcode, Result (*formula)(Sources...), int rounding) {
  CompareWithHost(opcode, {OperandKind::Of<Result>(), OperandKind::Of<Sources>()...},
                  [=](const U64* sources) {
                    const auto arguments = [&]<std::size_t... k>(std::index_sequence<k...>) {
                      return std::tuple{FromBits<Sources>(sources[k])...};
                    }(std::index_sequence_for<Sources...>());
                    std::fesetround(rounding);
                    const U64 result = ToBits(std::apply(formula, arguments));
                    std::fesetround(FE_TONEAREST);
                    return result;
                  });
}

template <typename Formula>
void Check(const std::string& opcode, Formula formula) {
  CheckWith(opcode, +formula, FE_TONEAREST);
}

// In place of the star, it puts each rounding.
template <typename Formula>
void CheckRoundings(const std::string& opcode, Formula formula) {
  for (const auto& [name, rounding] : {std::pair("rn", FE_TONEAREST),
                                       {"rz", FE_TOWARDZERO},
                                       {"rm", FE_DOWNWARD},
                                       {"rp", FE_UPWARD}})
    CheckWith(ReplaceAll(opcode, "*", name), +formula, rounding);
}

template <typename T>
void CheckWholeNumbers(const std::string& type) {
  static constexpr U32 kBits = 8 * sizeof(T);
  Check("add" + type, [](T a, T b) { return static_cast<T>(S128{a} + b); });
  Check("sub" + type, [](T a, T b) { return static_cast<T>(S128{a} - b); });
  Check("mul.lo" + type,
        [](T a, T b) { return static_cast<T>(static_cast<U64>(a) * static_cast<U64>(b)); });
  Check("mad.lo" + type, [](T a, T b, T c) {
    return static_cast<T>(static_cast<U64>(a) * static_cast<U64>(b) + static_cast<U64>(c));
  });
  Check("mad.hi" + type, [](T a, T b, T c) {
    return static_cast<T>((static_cast<__uint128_t>(a) * static_cast<__uint128_t>(b) >> kBits) +
                          static_cast<U64>(c));
  });
  Check("div" + type, [](T a, T b) { return static_cast<T>(b == 0 ? -1 : S128{a} / b); });
  Check("rem" + type, [](T a, T b) { return static_cast<T>(b == 0 ? -1 : S128{a} % b); });
  Check("min" + type, [](T a, T b) { return std::min(a, b); });
  Check("max" + type, [](T a, T b) { return std::max(a, b); });
  Check("sad" + type,
        [](T a, T b, T c) { return static_cast<T>(S128{std::max(a, b)} - std::min(a, b) + c); });
  Check("shr" + type, [](T a, U32 b) { return static_cast<T>(S128{a} >> std::min(b, kBits)); });
  Check("setp.lt" + type, [](T a, T b) { return a < b; });
  Check("setp.le" + type, [](T a, T b) { return a <= b; });
  Check("setp.eq" + type, [](T a, T b) { return a == b; });
  Check("setp.ne" + type, [](T a, T b) { return a != b; });
  Check("setp.ge" + type, [](T a, T b) { return a >= b; });
  // NVIDIA's compiler crashes on a sink here.
  Check("setp.gt.xor" + type + (IsRealGpu() ? " spare" : " _") + "|d, a, b, !c",
        [](T a, T b, bool c) { return (a <= b) != !c; });
  Check("cvt.s64" + type, [](T a) { return static_cast<S64>(a); });
  Check("cvt.u32" + type, [](T a) { return static_cast<U32>(a); });
  Check("cvt.s8" + type, [](T a) { return S32{static_cast<S8>(a)}; });
  if constexpr (!std::is_same_v<T, S16>) {
    Check("cvt.sat.s16" + type,
          [](T a) { return static_cast<S16>(std::clamp<S128>(a, INT16_MIN, INT16_MAX)); });
  }
  Check("cvt.sat.s8" + type,
        [](T a) { return static_cast<S16>(std::clamp<S128>(a, INT8_MIN, INT8_MAX)); });
  CheckRoundings("cvt.*.f32" + type,
                 [](T a) { return static_cast<float>(static_cast<long double>(a)); });
  CheckRoundings("cvt.*.f64" + type,
                 [](T a) { return static_cast<double>(static_cast<long double>(a)); });
  Check("cvt.rn.f16" + type, [](T a) { return static_cast<Half>(static_cast<long double>(a)); });
}

TEST(Instructions, ForWholeNumbers) {
  CheckWholeNumbers<S16>(".s16");
  CheckWholeNumbers<U16>(".u16");
  CheckWholeNumbers<S32>(".s32");
  CheckWholeNumbers<U32>(".u32");
  CheckWholeNumbers<S64>(".s64");
  CheckWholeNumbers<U64>(".u64");
  Check("mul.wide.s16", [](S16 a, S16 b) { return S32{a} * b; });
  Check("mul.wide.u32", [](U32 a, U32 b) { return U64{a} * b; });
  Check("mad.wide.s32", [](S32 a, S32 b, U64 c) { return static_cast<U64>(S64{a} * b) + c; });
  Check("mul24.lo.u32", [](U32 a, U32 b) { return (a & 0xffffff) * (b & 0xffffff); });
  Check("mul24.hi.s32",
        [](S32 a, S32 b) { return static_cast<S32>(S64{a << 8 >> 8} * (b << 8 >> 8) >> 16); });
  Check("add.sat.s32", [](S32 a, S32 b) {
    return static_cast<S32>(std::clamp<S64>(S64{a} + b, INT32_MIN, INT32_MAX));
  });
  Check("neg.s64", [](U64 a) { return 0 - a; });
  Check("abs.s32", [](S32 a) { return static_cast<U32>(std::abs(S64{a})); });
  Check("add.cc.u64 a, a, b; @!rests addc.u64 d, c, 0",
        [](U64 a, U64 b, U64 c) { return c + (a + b < a ? 1 : 0); });
  Check("sub.cc.u32 a, a, b; @!rests subc.u32 d, c, 0",
        [](U32 a, U32 b, U32 c) { return c - (a < b ? 1 : 0); });
  Check("mad.lo.cc.u32 c, a, b, c; @!rests madc.hi.u32 d, a, b, 0",
        [](U32 a, U32 b, U32 c) { return static_cast<U32>((U64{a} * b + c) >> 32); });
  Check("dp4a.s32.u32", [](S32 a, U32 b, U32 c) {
    for (int i = 0; i < 32; i += 8)
      c += static_cast<U32>(static_cast<S8>(a >> i) * static_cast<U8>(b >> i));
    return c;
  });
  Check("dp2a.hi.u32.u32", [](U32 a, U32 b, U32 c) {
    return c + (a & 0xffff) * (b >> 16 & 0xff) + (a >> 16) * (b >> 24);
  });
}

TEST(Instructions, ForBitsAndPredicates) {
  Check("and.b64", [](U64 a, U64 b) { return a & b; });
  Check("or.b16", [](U16 a, U16 b) { return static_cast<U16>(a | b); });
  Check("xor.b32", [](U32 a, U32 b) { return a ^ b; });
  Check("not.b32", [](U32 a) { return ~a; });
  Check("cnot.b32", [](U32 a) { return a == 0 ? 1 : 0; });
  Check("and.pred", [](bool a, bool b) { return a && b; });
  Check("or.pred", [](bool a, bool b) { return a || b; });
  Check("xor.pred", [](bool a, bool b) { return a != b; });
  Check("not.pred", [](bool a) { return !a; });
  Check("mov.pred", [](bool a) { return a; });
  Check("lop3.b32 d, a, b, c, 0xca", [](U32 a, U32 b, U32 c) { return (a & b) | (~a & c); });
  Check("shl.b16", [](U16 a, U32 b) { return static_cast<U16>(b < 16 ? a << b : 0); });
  Check("shl.b64", [](U64 a, U32 b) { return b < 64 ? a << b : 0; });
  Check("shf.l.wrap.b32 d, a, a, b",
        [](U32 a, U32 b) { return std::rotl(a, static_cast<int>(b % 32)); });
  Check("shf.r.clamp.b32", [](U32 a, U32 b, U32 c) {
    return static_cast<U32>((U64{b} << 32 | a) >> std::min(c, 32U));
  });
  Check("popc.b64", [](U64 a) { return std::popcount(a); });
  Check("clz.b32", [](U32 a) { return std::countl_zero(a); });
  Check("brev.b32 d, a; @!rests clz.b32 d, d", [](U32 a) { return std::countr_zero(a); });
  Check("bfind.s32", [](S32 a) { return 31 - std::countl_zero(static_cast<U32>(a < 0 ? ~a : a)); });
  Check("bfind.shiftamt.u64", [](U64 a) { return a == 0 ? -1 : std::countl_zero(a); });
  Check("fns.b32 d, a, 0, 2",
        [](U32 a) { return std::popcount(a) < 2 ? -1 : std::countr_zero(a & (a - 1)); });
  Check("bfe.s32 d, a, 28, 8", [](S32 a) { return a >> 28; });
  Check("and.b32 b, b, 255; @!rests bfe.u64 d, a, b, 5",
        [](U64 a, U32 b) { return b % 256 < 64 ? a >> b % 256 & 31 : 0; });
  Check("bfi.b32 d, a, b, 8, 4", [](U32 a, U32 b) { return (b & ~0xf00U) | (a << 8 & 0xf00); });
  Check("bmsk.clamp.b32 d, 4, a", [](U32 a) { return a < 28 ? ((1U << a) - 1) << 4 : ~15U; });
  Check("szext.wrap.s32 d, a, 40", [](U32 a) { return S32{static_cast<S8>(a)}; });
  Check("prmt.b32 d, a, b, 0x8703", [](U32 a, U32 b) {
    return a >> 24 | (a & 0xff) << 8 | b >> 24 << 16 | ((a & 0x80) != 0 ? 0xff000000 : 0);
  });
  Check("mov.b64 d, {a, b}", [](U32 a, U32 b) { return U64{b} << 32 | a; });
  Check("mov.b32 d, {a, b}", [](U16 a, U16 b) { return U32{b} << 16 | a; });
  Check("mov.b64 d, {a, b, c, e}",
        [](U16 a, U16 b, U16 c, U16 e) { return ToBits(std::array{a, b, c, e}); });
  Check("mov.b64 {_, _, d, _}, a", [](U64 a) { return static_cast<U16>(a >> 32); });
  Check("selp.b64", [](U64 a, U64 b, bool c) { return c ? a : b; });
  Check("slct.u32.f32", [](U32 a, U32 b, float c) { return c >= 0 ? a : b; });
}

template <typename To, typename From>
To Whole(From number) {
  if (std::isnan(number))
    return sizeof(To) == 8 || sizeof(From) == 8 ? static_cast<To>(U64{1} << (8 * sizeof(To) - 1))
                                                : 0;
  return static_cast<To>(std::clamp<long double>(
      std::nearbyint(number), std::numeric_limits<To>::min(), std::numeric_limits<To>::max()));
}

template <typename T>
void CheckRealNumbers(const std::string& type) {
  CheckRoundings("add.*" + type, [](T a, T b) { return a + b; });
  CheckRoundings("sub.*" + type, [](T a, T b) { return a - b; });
  CheckRoundings("mul.*" + type, [](T a, T b) { return a * b; });
  CheckRoundings("div.*" + type, [](T a, T b) { return a / b; });
  CheckRoundings("fma.*" + type, [](T a, T b, T c) { return std::fma(a, b, c); });
  CheckRoundings("rcp.*" + type, [](T a) { return 1 / a; });
  CheckRoundings("sqrt.*" + type, [](T a) { return std::sqrt(a); });
  CheckRoundings("cvt.*i" + type + type, [](T a) { return std::nearbyint(a); });
  CheckRoundings("cvt.*i.s32" + type, Whole<S32, T>);
  CheckRoundings("cvt.*i.u16" + type, Whole<U16, T>);
  CheckRoundings("cvt.*i.u64" + type, Whole<U64, T>);
  CheckRoundings("cvt.*i.s64" + type, Whole<S64, T>);
  CheckRoundings("cvt.*.f16" + type, [](T a) { return static_cast<Half>(a); });
  Check("cvt.rn.bf16" + type, [](T a) { return AsBrain(a); });
  Check("neg" + type, [](T a) { return -a; });
  Check("abs" + type, [](T a) { return std::abs(a); });
  Check("copysign" + type, [](T a, T b) { return std::copysign(b, a); });
  Check("rsqrt.approx" + type, [](T a) { return 1 / std::sqrt(a); });
  Check("min" + type,
        [](T a, T b) { return std::isnan(a) || b < a || (a == b && std::signbit(b)) ? b : a; });
  Check("max" + type,
        [](T a, T b) { return std::isnan(a) || b > a || (a == b && std::signbit(a)) ? b : a; });
  Check("setp.gt" + type, [](T a, T b) { return a > b; });
  Check("setp.le" + type, [](T a, T b) { return a <= b; });
  Check("setp.ne" + type, [](T a, T b) { return std::islessgreater(a, b); });
  Check("setp.neu" + type, [](T a, T b) { return a != b; });
  Check("setp.ltu" + type, [](T a, T b) { return !(a >= b); });
  Check("setp.geu" + type, [](T a, T b) { return !(a < b); });
  Check("setp.nan" + type, [](T a, T b) { return std::isunordered(a, b); });
  Check("set.eq.f32" + type, [](T a, T b) { return a == b ? 1.0F : 0.0F; });
  Check("testp.finite" + type, [](T a) { return std::isfinite(a); });
}

float Flushed(float a) { return std::fpclassify(a) == FP_SUBNORMAL ? std::copysign(0.0F, a) : a; }

TEST(Instructions, ForFloatAndDouble) {
  CheckRealNumbers<float>(".f32");
  CheckRealNumbers<double>(".f64");
  CheckRoundings("cvt.*.f32.f64", [](double a) { return static_cast<float>(a); });
  Check("cvt.f64.f32", [](float a) { return double{a}; });
  Check("mul.ftz.f32", [](float a, float b) { return Flushed(Flushed(a) * Flushed(b)); });
  Check("setp.eq.ftz.f32 d, a, 0f00000000", [](float a) { return Flushed(a) == 0; });
  Check("add.f32 d, a, -1.5", [](float a) { return a - 1.5F; });
  Check("cvt.sat.f32.f32", [](float a) { return a > 0 ? std::min(a, 1.0F) : 0; });
  Check("max.NaN.f32 d, a, 1.0", [](float a) { return std::isnan(a) ? a : std::max(a, 1.0F); });
  Check("cvt.rna.tf32.f32", [](float a) {
    return std::isnan(a) ? a : FromBits<float>((ToBits(a) + 0x1000) & ~U64{0x1fff});
  });
  Check("ex2.approx.f32", [](float a) { return std::exp2(a); });
  Check("lg2.approx.f32", [](float a) { return std::log2(a); });
  Check("sin.approx.f32", [](float a) { return std::sin(a); });
  Check("cos.approx.f32", [](float a) { return std::cos(a); });
  Check("tanh.approx.f32", [](float a) { return std::tanh(a); });
}

TEST(Instructions, ForHalfAndBfloat16) {
  using Exact = long double;
  Check("cvt.f32.f16", [](Half a) { return static_cast<float>(a); });
  Check("cvt.f32.bf16", AsFloat);
  Check("cvt.rzi.s32.f16", [](Half a) { return Whole<S32>(std::trunc(static_cast<float>(a))); });
  Check("add.f16", [](Half a, Half b) { return static_cast<Half>(Exact{a} + Exact{b}); });
  Check("mul.bf16", [](Brain a, Brain b) { return AsBrain(Exact{AsFloat(a)} * AsFloat(b)); });
  Check("fma.rn.f16",
        [](Half a, Half b, Half c) { return static_cast<Half>(Exact{a} * Exact{b} + Exact{c}); });
  // 1.5 * (1 + 2^-7) lies just between two numbers, so the least addend decides.
  Check("mov.b16 a, 0x3fc0; mov.b16 b, 0x3f81; mov.b16 c, 0x8001; @!rests fma.rn.bf16 d, a, b, c",
        [](U16 /*a*/, U16 /*b*/, U16 /*c*/) { return U16{0x3fc1}; });
  Check("mov.b16 b, 0x3c00; mov.b16 c, 0; @!rests fma.rn.relu.f16 d, a, b, c",
        [](Half a, Half /*b*/, Half /*c*/) { return a <= 0 ? Half{0} : a; });
  Check("setp.lt.bf16", [](Brain a, Brain b) { return AsFloat(a) < AsFloat(b); });
  Check("mov.b32 bit, {a, b}; mul.f16x2 bit, bit, bit; @!rests mov.b32 {_, d}, bit",
        [](Half /*a*/, Half b) { return static_cast<Half>(Exact{b} * Exact{b}); });
  Check("cvt.rn.bf16x2.f32", [](float a, float b) {
    return static_cast<U32>(ToBits(std::array{AsBrain(b), AsBrain(a)}));
  });
  Check("set.gt.u32.f16x2", [](U32 a, U32 b) {
    return (FromBits<Half>(a) > FromBits<Half>(b) ? 0xffffU : 0) |
           (FromBits<Half>(a >> 16) > FromBits<Half>(b >> 16) ? 0xffff0000 : 0);
  });
}

// Each thread has its own word, and so the old value and the new are known.
TEST(Instructions, ForAtomics) {
  const auto after = [](const std::string& operation) {
    return "red." + operation + " [%p+8], b; @!rests ld.b" +
           operation.substr(operation.size() - 2) + " d, [%p+8]";
  };
  Check("atom.exch.b64 d, [%p+8], b", [](U64 a, U64 /*b*/) { return a; });
  Check(after("add.u64"), [](U64 a, U64 b) { return a + b; });
  Check(after("add.f32"), [](float a, float b) { return Flushed(Flushed(a) + Flushed(b)); });
  Check(after("add.f64"), [](double a, double b) { return a + b; });
  Check(after("add.noftz.f16"),
        [](Half a, Half b) { return static_cast<Half>(double{a} + double{b}); });
  Check(after("min.s32"), [](S32 a, S32 b) { return std::min(a, b); });
  Check(after("max.u64"), [](U64 a, U64 b) { return std::max(a, b); });
  Check(after("and.b32"), [](U32 a, U32 b) { return a & b; });
  Check(after("or.b32"), [](U32 a, U32 b) { return a | b; });
  Check(after("xor.b32"), [](U32 a, U32 b) { return a ^ b; });
  Check(after("inc.u32"), [](U32 a, U32 b) { return a >= b ? 0 : a + 1; });
  Check(after("dec.u32"), [](U32 a, U32 b) { return a == 0 || a > b ? b : a - 1; });
  Check("atom.cas.b16 d, [%p+8], b, c; @!rests ld.b16 d, [%p+8]",
        [](U16 a, U16 b, U16 c) { return a == b ? c : a; });
  Check("ld.s8 d, [%p+9]", [](U16 a) { return S64{static_cast<S8>(a >> 8)}; });
}

}  // namespace
}  // namespace ranktest::internal::ptx
