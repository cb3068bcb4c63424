// ATen's view of the emulated GPUs. It has no handles of cuBLAS and the other libraries.
#pragma once

#include <cstdint>
#include <map>

#include <c10/cuda/CUDACachingAllocator.h>

namespace at::cuda {

using namespace c10::cuda;

inline namespace emulated_context {

inline bool is_available() { return c10::cuda::device_count() > 0; }
inline std::int64_t getNumGPUs() { return c10::cuda::device_count(); }

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex index) {
  thread_local std::map<c10::DeviceIndex, cudaDeviceProp> all;
  if (index < 0) index = c10::cuda::current_device();
  C10_CUDA_CHECK(cudaGetDeviceProperties(&all[index], index));
  return &all[index];
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(-1); }
inline int warp_size() { return getCurrentDeviceProperties()->warpSize; }

inline bool canDeviceAccessPeer(c10::DeviceIndex index, c10::DeviceIndex peer) {
  int can = 0;
  C10_CUDA_CHECK(cudaDeviceCanAccessPeer(&can, index, peer));
  return can != 0;
}

inline c10::Allocator* getCUDADeviceAllocator() { return c10::cuda::CUDACachingAllocator::get(); }

}  // namespace emulated_context
}  // namespace at::cuda
