// Loops over the 32 lanes of a warp, and the choice of the processor's instructions for them.
#pragma once

#if defined(__x86_64__) && defined(__OPTIMIZE__) && !defined(RANKTEST_PORTABLE_KERNELS)
#define RANKTEST_WITH_AVX 1
#include <immintrin.h>
#endif

#include "harness/emulator/kernels/code.h"

namespace ranktest::internal::ptx {

template <typename T>
struct alignas(64) Lanes : std::array<T, kLanes> {};

// A table vectorises where a shift by the lane would not.
inline constexpr Lanes<Mask> kLaneBits = [] {
  Lanes<Mask> bits{};
  for (U32 lane = 0; lane < kLanes; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

inline bool HasLane(Mask mask, U32 lane) { return (mask & kLaneBits[lane]) != 0; }
inline U32 FirstLane(Mask mask) { return static_cast<U32>(std::countr_zero(mask)); }

template <typename Body>
void ForLanesOf(Mask mask, const Body& body) {
  for (; mask != 0; mask &= mask - 1) body(FirstLane(mask));
}

// The compiler must not unroll it before it has tried to vectorise it.
template <typename Body>
void ForAllLanes(const Body& body) {
#ifndef __clang__
#pragma GCC unroll 4
#pragma GCC ivdep
#endif
  for (U32 lane = 0; lane < kLanes; ++lane) body(lane);
}

// The sets of instructions, from the portable one up.
enum class Isa : U8 { kPortable, kAvx2, kAvx512 };
Isa BestIsa();
// Tests may lower it before they decode.
inline Isa chosen_isa = BestIsa();

#ifdef RANKTEST_WITH_AVX
// No compiler finds these instructions by itself.
// NOLINTBEGIN(portability-simd-intrinsics)
[[gnu::target("arch=x86-64-v4")]] inline Mask SignsWithAvx512(const Lanes<S32>& values) {
  return _mm512_movepi32_mask(_mm512_load_si512(values.data())) |
         Mask{_mm512_movepi32_mask(_mm512_load_si512(&values[16]))} << 16;
}
[[gnu::target("arch=x86-64-v3")]] inline Mask SignsWithAvx2(const Lanes<S32>& values) {
  Mask signs = 0;
  for (U32 lane = 0; lane < kLanes; lane += 8)
    signs |= static_cast<Mask>(
                 _mm256_movemask_ps(_mm256_load_ps(reinterpret_cast<const float*>(&values[lane]))))
             << lane;
  return signs;
}
// NOLINTEND(portability-simd-intrinsics)
#endif

template <typename Predicate>
Mask LanesWhere(const Predicate& holds) {
  Lanes<S32> answers;
  ForAllLanes([&](U32 lane) { answers[lane] = holds(lane) ? -1 : 0; });
#ifdef RANKTEST_WITH_AVX
  if (chosen_isa == Isa::kAvx512) return SignsWithAvx512(answers);
  if (chosen_isa == Isa::kAvx2) return SignsWithAvx2(answers);
#endif
  Mask mask = 0;
  ForAllLanes([&](U32 lane) { mask |= static_cast<Mask>(answers[lane]) & kLaneBits[lane]; });
  return mask;
}

template <auto kFunction>
struct ForEachIsa;

// Each of these has its own copy of the function and of all that it calls inline.
template <typename... Arguments, void (*kFunction)(Arguments...)>
struct ForEachIsa<kFunction> {
#ifdef RANKTEST_WITH_AVX
  [[gnu::flatten, gnu::target("arch=x86-64-v4")]] static void Avx512(Arguments... arguments) {
    kFunction(arguments...);
  }
  [[gnu::flatten, gnu::target("arch=x86-64-v3")]] static void Avx2(Arguments... arguments) {
    kFunction(arguments...);
  }
  static auto Best() { return std::array{kFunction, Avx2, Avx512}.at(static_cast<U8>(chosen_isa)); }
#else
  static auto Best() { return kFunction; }
#endif
};

template <auto kFunction>
auto Fastest() {
  return ForEachIsa<kFunction>::Best();
}

}  // namespace ranktest::internal::ptx
