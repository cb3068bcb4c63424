// The streams, guards and events of c10/cuda and ATen/cuda, made of libtorch's classes for any
// device. The folders beside this file put it in place of the headers that need a CUDA toolkit.
#pragma once

#include <cstdint>
#include <optional>

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's and libtorch's.
inline constexpr unsigned cudaEventDefault = 0;
inline constexpr unsigned cudaEventBlockingSync = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;

// The inline namespace keeps these apart from the symbols of libc10_cuda.
namespace c10::cuda::inline emulated {

inline const impl::DeviceGuardImplInterface& EmulatedDevices() {
  at::globalContext().lazyInitDevice(kCUDA);
  return *impl::getDeviceGuardImpl(kCUDA);
}

inline DeviceIndex device_count() noexcept { return at::detail::getCUDAHooks().deviceCount(); }
inline DeviceIndex current_device() { return EmulatedDevices().getDevice().index(); }
inline void set_device(DeviceIndex index) { EmulatedDevices().setDevice({kCUDA, index}); }
inline void device_synchronize() { EmulatedDevices().synchronizeDevice(-1); }

class CUDAStream {
 public:
  explicit CUDAStream(Stream stream) : stream_(stream) {
    TORCH_CHECK(stream.device_type() == kCUDA);
  }

  bool operator==(const CUDAStream& other) const { return stream_ == other.stream_; }
  operator Stream() const { return stream_; }  // NOLINT(google-explicit-constructor)
  Stream unwrap() const { return stream_; }
  DeviceType device_type() const { return stream_.device_type(); }
  Device device() const { return stream_.device(); }
  DeviceIndex device_index() const { return stream_.device_index(); }
  StreamId id() const { return stream_.id(); }
  bool query() const { return stream_.query(); }
  void synchronize() const { stream_.synchronize(); }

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
inline void setCurrentCUDAStream(CUDAStream stream) { EmulatedDevices().exchangeStream(stream); }

struct CUDAGuard : DeviceGuard {
  explicit CUDAGuard(Device device) : DeviceGuard(device) { TORCH_CHECK(device.is_cuda()); }
  explicit CUDAGuard(DeviceIndex index) : DeviceGuard(Device(kCUDA, index)) {}
  void set_device(Device device) { reset_device(device); }
};
using OptionalCUDAGuard = OptionalDeviceGuard;
using CUDAStreamGuard = StreamGuard;
using OptionalCUDAStreamGuard = OptionalStreamGuard;

// Later versions of libtorch have renamed it.
template <typename Flag>
constexpr Flag TimedEvent() {
  if constexpr (requires { Flag::TIMING; }) {
    return Flag::TIMING;
  } else {
    return Flag::BACKEND_DEFAULT;
  }
}

class CUDAEvent {
 public:
  CUDAEvent(unsigned flags = cudaEventDisableTiming)  // NOLINT(google-explicit-constructor)
      : event_(kCUDA, (flags & cudaEventDisableTiming) != 0 ? EventFlag::PYTORCH_DEFAULT
                                                            : TimedEvent<EventFlag>()) {}

  bool isCreated() const { return event_.was_marked_for_recording(); }
  DeviceIndex device_index() const { return event_.device_index(); }
  void record(const CUDAStream& stream = getCurrentCUDAStream()) { event_.record(stream); }
  void recordOnce(const CUDAStream& stream) { event_.recordOnce(stream); }
  void block(const CUDAStream& stream) { event_.block(stream); }
  bool query() const { return event_.query(); }
  void synchronize() const { event_.synchronize(); }
  float elapsed_time(const CUDAEvent& end) const {
    return static_cast<float>(event_.elapsedTime(end.event_));
  }

 private:
  Event event_;
};

namespace CUDACachingAllocator {
inline void recordStream(const DataPtr& data, CUDAStream stream) {
  EmulatedDevices().recordDataPtrOnStream(data, stream);
}
// The emulated allocator keeps no cache.
inline void emptyCache() {}
}  // namespace CUDACachingAllocator

}  // namespace c10::cuda::inline emulated

namespace at::cuda {
using namespace c10::cuda;  // NOLINT(google-build-using-namespace): as libtorch does.
inline bool is_available() { return device_count() > 0; }
inline std::int64_t getNumGPUs() { return device_count(); }
}  // namespace at::cuda
// NOLINTEND(readability-identifier-naming)
