// The arithmetic of collectives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace ranktest::internal {

// The first twelve are NCCL's, in its order. A program for libtorch may pass the others, and is
// then told that NCCL lacks them.
enum class NumberType : std::uint8_t {
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBfloat16,
  kFloat8E4m3,
  kFloat8E5m2,
  kInt16,
  kUint16,
};

// The same goes for the first five of these.
enum class Operator : std::uint8_t { kSum, kProduct, kMax, kMin, kAverage, kAnd, kOr, kXor };

std::size_t SizeOf(NumberType type);
// As libtorch has it, such as "float32".
std::string_view NameOf(NumberType type);
bool IsWhole(NumberType type);

// Rounds each step to the type, as NCCL does. Whole numbers wrap around.
struct Reduction {
  NumberType type = NumberType::kUint8;
  Operator op = Operator::kSum;

  // Each member's values go through this first. `factor` is one element, or empty.
  void Prepare(std::span<char> values, std::string_view factor, int members) const;
  // The two have one length.
  void Accumulate(std::span<char> total, std::string_view values) const;
  void Conclude(std::span<char> total, int members) const;
  // One element.
  std::string Element(double value) const;

  bool operator==(const Reduction&) const = default;
};

}  // namespace ranktest::internal
