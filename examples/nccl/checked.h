// What any program with CUDA's and NCCL's C interfaces has.
#pragma once

#include <cuda_runtime.h>
#include <nccl.h>

#include <stdexcept>

inline void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

inline void Check(ncclResult_t error) {
  if (error != ncclSuccess) throw std::runtime_error(ncclGetErrorString(error));
}
