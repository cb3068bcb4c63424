#include "harness/emulator/collectives/reduction.h"

#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include <boost/mp11/algorithm.hpp>
#include <ranktest/detail/small_float.h>

namespace ranktest::internal {
namespace {

using NumberTypes =
    boost::mp11::mp_list<std::int8_t, std::uint8_t, std::int32_t, std::uint32_t, std::int64_t,
                         std::uint64_t, detail::Float16, float, double, detail::Bfloat16,
                         detail::Float8E4m3, detail::Float8E5m2, std::int16_t, std::uint16_t>;

// Calls `visit` with a value of the type.
auto WithType(NumberType type, const auto& visit) {
  return boost::mp11::mp_with_index<boost::mp11::mp_size<NumberTypes>>(
      static_cast<std::size_t>(type),
      [&](auto index) { return visit(boost::mp11::mp_at<NumberTypes, decltype(index)>()); });
}

// In which a T is computed.
template <typename T>
using Wide = std::conditional_t<std::is_class_v<T>, float, T>;

template <typename T>
Wide<T> LoadNumber(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return static_cast<Wide<T>>(value);
}

template <typename T>
void StoreNumber(char* bytes, Wide<T> wide) {
  const auto value = static_cast<T>(wide);
  std::memcpy(bytes, &value, sizeof value);
}

template <typename T>
T Apply(Operator op, T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (op == Operator::kMax) return std::fmax(a, b);
    if (op == Operator::kMin) return std::fmin(a, b);
    return op == Operator::kProduct ? a * b : a + b;
  } else {
    // Without a sign, an overflow is defined.
    const auto x = static_cast<std::uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse)
    const auto y = static_cast<std::uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
    if (op == Operator::kMax) return a < b ? b : a;
    if (op == Operator::kMin) return a < b ? a : b;
    if (op == Operator::kAnd) return static_cast<T>(x & y);
    if (op == Operator::kOr) return static_cast<T>(x | y);
    if (op == Operator::kXor) return static_cast<T>(x ^ y);
    return static_cast<T>(op == Operator::kProduct ? x * y : x + y);
  }
}

// With a `step` of 0, the one element of `others` goes with each value.
void Combine(NumberType type, Operator op, std::span<char> values, std::span<const char> others,
             std::size_t step) {
  WithType(type, [&]<typename T>(T /*any*/) {
    for (std::size_t at = 0; at + sizeof(T) <= values.size(); at += sizeof(T))
      StoreNumber<T>(&values[at], Apply(op, LoadNumber<T>(&values[at]),
                                        LoadNumber<T>(others.data() + at * step)));
  });
}

}  // namespace

std::size_t SizeOf(NumberType type) {
  return WithType(type, [](auto any) { return sizeof any; });
}

std::string_view NameOf(NumberType type) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64",
       "bfloat16", "float8_e4m3fn", "float8_e5m2", "int16", "uint16"});
  return kNames.at(static_cast<std::size_t>(type));
}

bool IsWhole(NumberType type) {
  return WithType(type, []<typename T>(T /*any*/) { return std::is_integral_v<T>; });
}

std::string Reduction::Element(double value) const {
  std::string bytes(SizeOf(type), '\0');
  WithType(type, [&]<typename T>(T /*any*/) {
    StoreNumber<T>(bytes.data(), static_cast<Wide<T>>(value));
  });
  return bytes;
}

// NCCL scales floating-point values before it sums them, and divides whole ones afterwards.
void Reduction::Prepare(std::span<char> values, std::string_view factor, int members) const {
  if (!factor.empty()) Combine(type, Operator::kProduct, values, factor, 0);
  if (op == Operator::kAverage && !IsWhole(type))
    Combine(type, Operator::kProduct, values, Element(1.0 / members), 0);
}

void Reduction::Accumulate(std::span<char> total, std::string_view values) const {
  Combine(type, op, total, values, 1);
}

void Reduction::Conclude(std::span<char> total, int members) const {
  if (op != Operator::kAverage) return;
  WithType(type, [&]<typename T>(T /*any*/) {
    if constexpr (std::is_integral_v<T>) {
      using Divisor = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
      for (std::size_t at = 0; at < total.size(); at += sizeof(T))
        StoreNumber<T>(&total[at],
                       static_cast<T>(LoadNumber<T>(&total[at]) / static_cast<Divisor>(members)));
    }
  });
}

}  // namespace ranktest::internal
