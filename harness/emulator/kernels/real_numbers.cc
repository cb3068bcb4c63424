// The instructions for floating-point numbers. Those that PTX calls approximate get the result of
// the host's library, which is within the error that PTX allows.

#include <cmath>
#include <functional>

#include "harness/emulator/kernels/lowering.h"

namespace ranktest::internal::ptx {
namespace {

// A double holds the exact result, or enough of it that rounding twice does no harm.
template <typename Formula, std::size_t kSources>
U64 OnSmallReals(const Scalars& x) {
  const Type type = x.instruction.type;
  const auto half_at = [&](int shift) {
    const auto all = std::array{x.a, x.b, x.c};
    std::array<double, kSources> numbers{};
    for (std::size_t k = 0; k < kSources; ++k) numbers[k] = RealNumber(all[k] >> shift, type);
    return BitsOfReal(std::apply(Formula(), numbers), type) << shift;
  };
  return type.is_pair ? half_at(0) | half_at(16) : half_at(0);
}

// A sum with a tiny addend may look like a tie that it is not. So an inexact one is made odd.
struct SmallFusedProduct {
  double operator()(double a, double b, double c) const {
    const double product = a * b;
    const double sum = product + c;
    const double of_c = sum - product;
    const double error = (product - (sum - of_c)) + (c - of_c);
    if (!std::isfinite(sum) || error == 0 || std::bit_cast<U64>(sum) % 2 == 1) return sum;
    return std::nextafter(sum, error > 0 ? INFINITY : -INFINITY);
  }
};

// A number wins against NaN unless `kKeepsNan`, and -0 is less than 0.
template <bool kIsLeast, bool kKeepsNan>
struct Extreme {
  template <typename T>
  T operator()(T a, T b) const {
    using Bits = std::conditional_t<sizeof(T) == 4, U32, U64>;
    const auto x = std::bit_cast<Bits>(a);
    const auto y = std::bit_cast<Bits>(b);
    const bool takes_first = (kIsLeast ? a < b : a > b) |
                             (kKeepsNan ? a != a : b != b);  // NOLINT(misc-redundant-expression)
    const T other = takes_first ? a : b;
    return a == b ? std::bit_cast<T>(kIsLeast ? x | y : x & y) : other;
  }
};

template <typename Formula, std::size_t kSources, typename OfSmall = Formula>
void Apply(Lowering& l, Register result, const std::array<Register, 3>& from) {
  if (!l.type.is_native_real()) {
    l.EmitScalar(OnSmallReals<OfSmall, kSources>, {result, from[0], from[1], from[2]}).count =
        kSources + 1;
    return;
  }
  ByNativeReal(l.type, [&]<typename T>(T) {
    if constexpr (kSources == 1) l.Compute<T, T>(Formula(), result, from[0]);
    if constexpr (kSources == 2) l.Compute<T, T, T>(Formula(), result, from[0], from[1]);
    if constexpr (kSources == 3)
      l.Compute<T, T, T, T>(Formula(), result, from[0], from[1], from[2]);
  });
}

template <typename Formula, std::size_t kSources, typename OfSmall = Formula>
void Real(Lowering& l) {
  Demand(l.size() == kSources + 1);
  l.TakesOneOf({"approx", "full"});
  const bool flushes = l.Takes("ftz");
  std::array<Register, 3> sources{};
  for (std::size_t k = 0; k < kSources; ++k) {
    sources.at(k) = l.Source(k + 1);
    if (flushes)
      sources.at(k) = l.FlushSubnormal(l.Temporary(Width::kNarrow), sources.at(k), l.type);
  }
  const Register result = l.AnyResult();
  Apply<Formula, kSources, OfSmall>(l, result, sources);
  l.RoundLast(l.TakeRounding().value_or(Rounding::kNearest));
  if (flushes) l.FlushSubnormal(result, result, l.type);
  if (l.Takes("sat")) Saturate(l, result);
  if (l.Takes("relu")) Rectify(l, result);
}

template <bool kIsLeast>
void MinOrMax(Lowering& l) {
  const auto lower = [&]<typename Formula>(Formula) {
    if (l.size() == 3) return Real<Formula, 2>(l);
    Real<decltype([](auto a, auto b, auto c) { return Formula()(Formula()(a, b), c); }), 3>(l);
  };
  l.Takes("NaN") ? lower(Extreme<kIsLeast, true>()) : lower(Extreme<kIsLeast, false>());
}

void Test(Lowering& l) {
  const auto test = [](const Scalars& x) {
    const int kind = x.instruction.source_type.bits == 32
                         ? std::fpclassify(std::bit_cast<float>(static_cast<U32>(x.a)))
                         : std::fpclassify(std::bit_cast<double>(x.a));
    // PTX counts zero as normal.
    return U64{std::array{kind != FP_INFINITE && kind != FP_NAN, kind == FP_INFINITE,
                          kind != FP_NAN, kind == FP_NAN, kind == FP_NORMAL || kind == FP_ZERO,
                          kind == FP_SUBNORMAL}
                   .at(x.instruction.mode)};
  };
  const int which =
      l.TakesOneOf({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  Demand(which >= 0);
  l.EmitScalar(test).mode = static_cast<U8>(which);
}

#define RANKTEST_OF_ONE(formula) Real<decltype([](auto a) { return formula; }), 1>
using FusedProduct = decltype([](auto a, auto b, auto c) { return std::fma(a, b, c); });

constexpr auto kRealNumberRows = std::to_array<OpcodeRow>({
    {"add", Real<std::plus<>, 2>},
    {"sub", Real<std::minus<>, 2>},
    {"mul", Real<std::multiplies<>, 2>},
    {"div", Real<std::divides<>, 2>},
    {"fma", Real<FusedProduct, 3, SmallFusedProduct>},
    {"mad", Real<FusedProduct, 3, SmallFusedProduct>},
    {"min", MinOrMax<true>},
    {"max", MinOrMax<false>},
    {"copysign", Real<decltype([](auto a, auto b) { return std::copysign(b, a); }), 2>},
    {"neg", RANKTEST_OF_ONE(-a)},
    {"abs", RANKTEST_OF_ONE(std::abs(a))},
    {"rcp", RANKTEST_OF_ONE(1 / a)},
    {"sqrt", RANKTEST_OF_ONE(std::sqrt(a))},
    {"rsqrt", RANKTEST_OF_ONE(1 / std::sqrt(a))},
    {"ex2", RANKTEST_OF_ONE(std::exp2(a))},
    {"lg2", RANKTEST_OF_ONE(std::log2(a))},
    {"sin", RANKTEST_OF_ONE(std::sin(a))},
    {"cos", RANKTEST_OF_ONE(std::cos(a))},
    {"tanh", RANKTEST_OF_ONE(std::tanh(a))},
    {"testp", Test},
});

}  // namespace

void Saturate(Lowering& l, Register r) {
  l.source_type = l.type;
  Apply<decltype([]<typename T>(T a) { return a > 0 ? std::min<T>(a, 1) : 0; }), 1>(l, r, {r});
}

void Rectify(Lowering& l, Register r) {
  l.source_type = l.type;
  Apply<decltype([]<typename T>(T a) { return a <= 0 ? 0 : a; }), 1>(l, r, {r});
}

std::span<const OpcodeRow> RealNumberOpcodes() { return kRealNumberRows; }

}  // namespace ranktest::internal::ptx
