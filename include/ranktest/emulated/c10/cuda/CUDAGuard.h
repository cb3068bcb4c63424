// libtorch's guards for CUDA, made of its guards for any device.
#pragma once

#include <optional>
#include <vector>

#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <c10/cuda/CUDAStream.h>

namespace c10::cuda::inline emulated {

struct CUDAGuard : DeviceGuard {
  explicit CUDAGuard(Device device) : DeviceGuard(device) { TORCH_CHECK(device.is_cuda()); }
  explicit CUDAGuard(DeviceIndex index) : DeviceGuard(Device(kCUDA, index)) {}
  void set_device(Device device) { reset_device(device); }
};

struct OptionalCUDAGuard : OptionalDeviceGuard {
  explicit OptionalCUDAGuard() = default;
  explicit OptionalCUDAGuard(std::optional<Device> device) : OptionalDeviceGuard(device) {}
  explicit OptionalCUDAGuard(std::optional<DeviceIndex> index) {
    if (index) set_index(*index);
  }
  void set_device(Device device) { reset_device(device); }
  void set_index(DeviceIndex index) { reset_device({kCUDA, index}); }
  void reset() {
    if (const auto original = original_device()) reset_device(*original);
  }
};

struct CUDAStreamGuard : StreamGuard {
  using StreamGuard::StreamGuard;
  CUDAStream original_stream() const { return CUDAStream(StreamGuard::original_stream()); }
  CUDAStream current_stream() const { return CUDAStream(StreamGuard::current_stream()); }
};

struct OptionalCUDAStreamGuard : OptionalStreamGuard {
  using OptionalStreamGuard::OptionalStreamGuard;
  std::optional<CUDAStream> original_stream() const {
    return std::optional<CUDAStream>(OptionalStreamGuard::original_stream());
  }
  std::optional<CUDAStream> current_stream() const {
    return std::optional<CUDAStream>(OptionalStreamGuard::current_stream());
  }
};

struct CUDAMultiStreamGuard : MultiStreamGuard {
  explicit CUDAMultiStreamGuard(ArrayRef<CUDAStream> streams)
      : MultiStreamGuard(std::vector<Stream>(streams.begin(), streams.end())) {}
};

}  // namespace c10::cuda::inline emulated
