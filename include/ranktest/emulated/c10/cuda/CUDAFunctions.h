// libtorch's functions for CUDA devices, on the emulated GPU.
#pragma once

#include <c10/core/Device.h>
#include <c10/cuda/CUDAException.h>

namespace c10::cuda::inline emulated {

inline DeviceIndex device_count() noexcept {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) static_cast<void>(cudaGetLastError());
  return static_cast<DeviceIndex>(count);
}
inline DeviceIndex device_count_ensure_non_zero() {
  TORCH_CHECK(device_count() > 0,
              "No CUDA GPUs are available. Only the ranks of a DIST_TEST have emulated ones.");
  return device_count();
}
inline DeviceIndex current_device() {
  int index = 0;
  C10_CUDA_CHECK(cudaGetDevice(&index));
  return static_cast<DeviceIndex>(index);
}
inline void set_device(DeviceIndex index, bool /*force*/ = false) {
  C10_CUDA_CHECK(cudaSetDevice(index));
}
inline void device_synchronize() { C10_CUDA_CHECK(cudaDeviceSynchronize()); }
inline void stream_synchronize(cudaStream_t stream) {
  C10_CUDA_CHECK(cudaStreamSynchronize(stream));
}

}  // namespace c10::cuda::inline emulated
