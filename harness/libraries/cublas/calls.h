// What all functions of cuBLAS and cuBLASLt share: their status, their handles, and the way from a
// product with the program's pointers to a command. These throw BlasError or CudaError.
#pragma once

#include <vector>

#include "harness/libraries/cublas/arithmetic.h"
#include "harness/libraries/cuda/errors.h"

namespace ranktest::internal::blas {

// NOLINTNEXTLINE(performance-enum-size): it is cublasStatus_t.
enum class Status : int {
  kSuccess = 0,
  kNotInitialized = 1,
  kInvalidValue = 7,
  kExecutionFailed = 13,
  kNotSupported = 15
};
using BlasError = ApiError<Status>;

const char* NameOfStatus(Status status);
Status BlasCall(const char* name, const std::function<void()>& body);
inline void RequireValid(bool holds, const char* otherwise) {
  Require(holds, Status::kInvalidValue, otherwise);
}

// The numbers of cudaDataType and of cublasComputeType_t that are used here.
inline constexpr int kFloatData = 0;
inline constexpr int kDoubleData = 1;
inline constexpr int kHalfData = 2;
inline constexpr int kHalfSums = 64;
inline constexpr int kFloatSums = 68;
inline constexpr int kDoubleSums = 70;
NumberType TypeOfData(int data_type);
Compute ComputeOf(int compute_type);
// That of alpha and beta.
NumberType ScaleTypeOf(Compute compute);
// Throws unless cuBLAS has a GEMM for these.
void RequireKnownTypes(const Product& product);
// For a cublasOperation_t.
bool Transposes(int operation);

struct Handle {
  int gpu = CurrentGpu();
  int site = CallerSite();
  cudaStream_t stream = nullptr;
  bool has_scalars_on_gpu = false;
  int math_mode = 0;
  int atomics_mode = 0;
  Matrix workspace{};
};
Status CreateHandle(const char* op, void** handle);
std::shared_ptr<Handle> HandleOf(const void* handle);

// One call that computes.
struct Call {
  // A handle of another GPU than the current one is a misuse, and so is such a stream.
  Call(const char* op, const Handle& handle);

  // One in the host's memory is read now.
  Factor FactorAt(const void* pointer, NumberType type, bool is_on_gpu) const;
  Factor FactorAt(const void* pointer, NumberType type) const {
    return FactorAt(pointer, type, handle.has_scalars_on_gpu);
  }

  void Submit(const Product& product) const;
  // The data of each `a`, `b` and `c` is an array on the GPU, with a pointer for each batch.
  void SubmitByPointers(std::vector<Product> groups) const;
  // For a result in the host's memory, the host waits.
  void SubmitSummary(Summary summary, const Matrix& x, const Matrix& y, const Matrix& result) const;

  const char* op;
  Handle handle;
  int site;
  gpu::Stream stream;

 private:
  void LoadKernel() const;
};

}  // namespace ranktest::internal::blas
