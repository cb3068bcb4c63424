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
  TORCH_CHECK(device_count() > 0, "No CUDA GPUs are available");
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

inline cudaError_t GetDeviceCount(int* count) { return cudaGetDeviceCount(count); }
inline cudaError_t GetDevice(DeviceIndex* index) {
  int current = 0;
  const cudaError_t status = cudaGetDevice(&current);
  if (status == cudaSuccess) *index = static_cast<DeviceIndex>(current);
  return status;
}
inline cudaError_t SetDevice(DeviceIndex index, bool /*force*/ = false) {
  return cudaSetDevice(index);
}
inline DeviceIndex ExchangeDevice(DeviceIndex index) {
  const DeviceIndex before = current_device();
  set_device(index);
  return before;
}
// These put off making a context, and each emulated GPU has one from the start.
inline bool hasPrimaryContext(DeviceIndex index) { return index >= 0 && index < device_count(); }
inline cudaError_t MaybeSetDevice(DeviceIndex index) { return SetDevice(index); }
inline DeviceIndex MaybeExchangeDevice(DeviceIndex index) { return ExchangeDevice(index); }
inline void SetTargetDevice() {}

}  // namespace c10::cuda::inline emulated
