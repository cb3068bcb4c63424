// libtorch's CUDA streams, on the emulated GPU. A stream's id is its cudaStream_t.
#pragma once

#include <ostream>
#include <tuple>

#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>
#include <c10/cuda/CUDAFunctions.h>

namespace c10::cuda::inline emulated {

inline const c10::impl::DeviceGuardImplInterface& EmulatedDevices() {
  device_count_ensure_non_zero();
  return *c10::impl::getDeviceGuardImpl(kCUDA);
}

class CUDAStream {
 public:
  enum Unchecked { UNCHECKED };

  explicit CUDAStream(Stream stream) : stream_(stream) {
    TORCH_CHECK(stream.device_type() == kCUDA);
  }
  explicit CUDAStream(Unchecked, Stream stream) : stream_(stream) {}

  bool operator==(const CUDAStream& other) const { return stream_ == other.stream_; }
  bool operator!=(const CUDAStream& other) const { return stream_ != other.stream_; }
  operator Stream() const { return stream_; }
  operator cudaStream_t() const { return stream(); }
  Stream unwrap() const { return stream_; }
  cudaStream_t stream() const { return reinterpret_cast<cudaStream_t>(id()); }
  DeviceType device_type() const { return stream_.device_type(); }
  Device device() const { return stream_.device(); }
  DeviceIndex device_index() const { return stream_.device_index(); }
  StreamId id() const { return stream_.id(); }
  bool query() const { return stream_.query(); }
  void synchronize() const { stream_.synchronize(); }
  bool is_capturing() const { return false; }

  int priority() const {
    int priority = 0;
    C10_CUDA_CHECK(cudaStreamGetPriority(stream(), &priority));
    return priority;
  }
  static std::tuple<int, int> priority_range() { return {0, -1}; }

  StreamData3 pack3() const { return stream_.pack3(); }
  static CUDAStream unpack3(StreamId id, DeviceIndex index, DeviceType type) {
    return CUDAStream(Stream::unpack3(id, index, type));
  }

 private:
  Stream stream_;
};

inline std::ostream& operator<<(std::ostream& out, const CUDAStream& stream) {
  return out << stream.unwrap();
}

inline CUDAStream getDefaultCUDAStream(DeviceIndex index = -1) {
  return CUDAStream(EmulatedDevices().getDefaultStream({kCUDA, index}));
}
inline CUDAStream getCurrentCUDAStream(DeviceIndex index = -1) {
  return CUDAStream(EmulatedDevices().getStream({kCUDA, index}));
}
inline CUDAStream getStreamFromPool(bool high_priority = false, DeviceIndex index = -1) {
  return CUDAStream(EmulatedDevices().getStreamFromGlobalPool({kCUDA, index}, high_priority));
}
inline CUDAStream getStreamFromPool(int priority, DeviceIndex index = -1) {
  return getStreamFromPool(priority < 0, index);
}
inline CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex index) {
  const DeviceGuard guard({kCUDA, index});
  // cudaStreamLegacy and cudaStreamPerThread stand for other streams.
  unsigned long long id = 0;
  C10_CUDA_CHECK(cudaStreamGetId(stream, &id));
  return CUDAStream(Stream(Stream::UNSAFE, guard.current_device(), static_cast<StreamId>(id)));
}
inline void setCurrentCUDAStream(CUDAStream stream) { EmulatedDevices().exchangeStream(stream); }

}  // namespace c10::cuda::inline emulated

template <>
struct std::hash<c10::cuda::CUDAStream> {
  std::size_t operator()(c10::cuda::CUDAStream stream) const noexcept {
    return std::hash<c10::Stream>()(stream.unwrap());
  }
};
