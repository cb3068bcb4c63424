// The CPU time of a GEMM of 512 cubed with all checks on, over that of Eigen's own.

#include <cublas_v2.h>

#include <cstdio>
#include <vector>

#include <gtest/gtest.h>

#include "benchmarks/least_seconds.h"
#include "harness/libraries/cublas/dense_product.h"

namespace {

constexpr int kSide = 512;
constexpr std::size_t kCount = std::size_t{kSide} * kSide;

void* OnGpu(std::size_t bytes) {
  void* memory = nullptr;
  cudaMalloc(&memory, bytes);
  cudaMemset(memory, 0x3c, bytes);
  return memory;
}

TEST(Gemm, Speed) {
  const std::vector<float> factor(kCount, 1);
  std::vector<float> sum(kCount);
  const double own = LeastSeconds([&] {
    ranktest::internal::blas::AddProduct(sum.data(), factor.data(), factor.data(), kSide, kSide,
                                         kSide);
  });
  std::printf("Eigen: %.2f ms\n", 1e3 * own);
  cublasHandle_t handle = nullptr;
  ASSERT_EQ(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
  const float one = 1;
  const float zero = 0;
  for (const cudaDataType type : {CUDA_R_32F, CUDA_R_16BF}) {
    for (const cublasOperation_t operation : {CUBLAS_OP_N, CUBLAS_OP_T}) {
      const void* const a = OnGpu(4 * kCount);
      void* const c = OnGpu(4 * kCount);
      const double seconds = LeastSeconds([&] {
        EXPECT_EQ(cublasGemmEx(handle, operation, CUBLAS_OP_N, kSide, kSide, kSide, &one, a, type,
                               kSide, a, type, kSide, &zero, c, type, kSide, CUBLAS_COMPUTE_32F,
                               CUBLAS_GEMM_DEFAULT),
                  CUBLAS_STATUS_SUCCESS);
        cudaDeviceSynchronize();
      });
      std::printf("%s%s: %.2f\n", type == CUDA_R_32F ? "float" : "bfloat16",
                  operation == CUBLAS_OP_T ? ", transposed" : "", seconds / own);
    }
  }
}

}  // namespace
