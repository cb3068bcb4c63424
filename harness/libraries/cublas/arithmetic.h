// What cuBLAS computes. It knows nothing of streams, and takes pointers that the host can follow.
#pragma once

#include <cstdint>

#include "harness/emulator/collectives/reduction.h"

namespace ranktest::internal::blas {

// As it counts in the product, so after any transposition. Steps are in elements, of either sign.
struct Matrix {
  const void* data = nullptr;  // Its first element.
  NumberType type = NumberType::kFloat32;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t row_step = 1;
  std::int64_t column_step = 0;
  std::int64_t batch_step = 0;

  Matrix Transposed() const {
    return {data, type, columns, rows, column_step, row_step, batch_step};
  }
};

// A number, or else memory with one number, or with one for each row.
struct Factor {
  double value = 0;
  Matrix in_memory{};

  bool is_zero() const { return in_memory.data == nullptr && value == 0; }
};

// The type of the sums, and to what the factors are rounded first.
enum class Compute : std::uint8_t {
  kHalf,
  kFloat,
  kFloatOfHalf,
  kFloatOfBfloat,
  kFloatOfTensorFloat,
  kDouble,
  kInt
};

// The bits of cublasLtEpilogue_t.
inline constexpr unsigned kRelu = 2;
inline constexpr unsigned kAddsBias = 4;
inline constexpr unsigned kReluGradient = 8;
inline constexpr unsigned kBiasGradient = 16;
inline constexpr unsigned kGelu = 32;
inline constexpr unsigned kGeluGradient = 64;
inline constexpr unsigned kHasAux = 128;
inline constexpr unsigned kSumsA = 256;
inline constexpr unsigned kSumsB = 512;

// d = epilogue(alpha * a * b + beta * c). What a factor of 0 multiplies is not read.
struct Product {
  Compute compute = Compute::kFloat;
  Factor alpha{1};
  Matrix a{};
  Matrix b{};
  Factor beta{};
  Matrix c{};
  Matrix d{};
  std::int64_t batches = 1;
  bool has_b = true;
  unsigned epilogue = 0;
  Matrix bias{};
  Matrix aux{};  // For ReLU it has bytes, and a bit for each row.
};
void Calculate(const Product& product);

double ValueOf(const void* number, NumberType type);

// Of one column, or for kDot of two. kLargest gives the row, from 1.
enum class Summary : std::uint8_t { kDot, kLength, kSumOfSizes, kLargest };
void Summarize(Summary summary, const Matrix& x, const Matrix& y, const Matrix& result);

}  // namespace ranktest::internal::blas
