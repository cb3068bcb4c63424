// Matrices that the host can read, and a plain loop to hold cuBLAS's products against.
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>

#include <random>

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {

// By columns, with small whole numbers, so that each type holds sums of their products exactly.
template <typename T>
struct TestMatrix {
  TestMatrix(std::mt19937& random, int given_rows, int given_columns, int batches = 1)
      : rows(given_rows),
        columns(given_columns),
        leading((rows + 4 + static_cast<int>(random() % 8)) / 4 * 4),
        stride(leading * columns + 4 * static_cast<int>(random() % 3)),
        values(static_cast<std::size_t>(stride) * static_cast<std::size_t>(batches) + 1) {
    for (T& value : values) value = static_cast<T>(static_cast<float>(random() % 5) - 2);
    data = OnGpu(values);
  }

  void Fetch() { values = OnHost(data, values.size()); }
  double At(int row, int column, int batch = 0, bool transposed = false) const {
    if (transposed) std::swap(row, column);
    return static_cast<float>(*std::next(values.begin(), batch * stride + column * leading + row));
  }
  T* Of(int batch) const { return data + std::ptrdiff_t{batch} * stride; }

  int rows;
  int columns;
  int leading;
  int stride;
  std::vector<T> values;
  T* data;
};

class Cublas : public OneRank {
 protected:
  void SetUp() override { OK(cublasCreate(&handle)); }

  static float* Floats(std::size_t count, float value = 1) {
    return OnGpu(std::vector<float>(count, value));
  }
  // Of 4 by 4.
  cublasStatus_t Square(const float* a, float* c, int lda = 4) {
    return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 4, &one, a, lda, a, 4, &zero, c, 4);
  }

  cublasHandle_t handle = nullptr;
  std::mt19937 random{1};
  const float one = 1;
  const float zero = 0;
};

}  // namespace cuda_tests
