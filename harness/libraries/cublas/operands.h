// Finds the memory of a call's matrices. A flaw in that is a misuse, and throws CudaError.
#pragma once

#include "harness/emulator/gpu/command.h"
#include "harness/libraries/cublas/arithmetic.h"

namespace ranktest::internal::blas {

class OperandList {
 public:
  // One that `is_late` belongs to a command that runs, whose memory may have been freed in stream
  // order.
  OperandList(const char* op, int site, int gpu, bool is_late = false)
      : op_(op), site_(site), gpu_(gpu), is_late_(is_late) {}

  // These two return the same with pointers that the host can follow.
  Matrix Bind(const Matrix& matrix, const char* role, bool writes, std::int64_t batches = 1);
  Product Bind(const Product& product);
  // cuBLAS may write any of it.
  void AddWorkspace(const Matrix& bytes);
  // The results of the products may share no bytes with each other, or with a factor.
  void RequireSeparateResults() const;

  gpu::Operands operands;

 private:
  const gpu::Operand& Add(const Matrix& matrix, const char* role, bool writes,
                          std::int64_t batches);

  const char* op_;
  int site_;
  int gpu_;
  bool is_late_;
  std::vector<ByteRegion> factors_;
  std::vector<ByteRegion> results_;
};

// For a number that the pointer mode puts in the host's memory.
void RequireOfHost(const char* op, int site, const void* pointer);

}  // namespace ranktest::internal::blas
