// Turns CUDA's errors into libtorch's, on the emulated GPU.
#pragma once

#include <cuda_runtime.h>

#include <c10/cuda/CUDAMacros.h>
#include <c10/util/Exception.h>

#define C10_CUDA_CHECK(call)                                                   \
  do {                                                                         \
    const cudaError_t c10_cuda_status = (call);                                \
    if (c10_cuda_status != cudaSuccess) static_cast<void>(cudaGetLastError()); \
    TORCH_CHECK(c10_cuda_status == cudaSuccess,                                \
                "CUDA error: ", cudaGetErrorString(c10_cuda_status));          \
  } while (false)

#define C10_CUDA_CHECK_WARN(call)                                           \
  do {                                                                      \
    if ((call) != cudaSuccess)                                              \
      TORCH_WARN("CUDA warning: ", cudaGetErrorString(cudaGetLastError())); \
  } while (false)

#define C10_CUDA_ERROR_HANDLED(call) call
#define C10_CUDA_CLEAR_ERROR() static_cast<void>(cudaGetLastError())
#define C10_CUDA_IGNORE_ERROR(call) ((call) != cudaSuccess ? C10_CUDA_CLEAR_ERROR() : void())

#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
