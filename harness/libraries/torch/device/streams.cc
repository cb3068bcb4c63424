#include "harness/libraries/torch/device/streams.h"

#include <array>

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "harness/libraries/torch/device/memory.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

thread_local std::array<gpu::StreamHandle, kMaxEmulatedGpus> current_streams{};

gpu::StreamHandle& CurrentHandle(Device on) {
  return current_streams.at(static_cast<unsigned char>(on.index()));
}

Device CurrentDevice() { return {c10::kCUDA, static_cast<DeviceIndex>(CurrentGpu())}; }
int GpuOf(Device device) { return static_cast<unsigned char>(Resolve(device).index()); }

const gpu::Event& PlaceOf(void* event) { return static_cast<GpuEvent*>(event)->event; }

class EmulatedGuard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override {
    return static_cast<DeviceIndex>(VisibleGpus());
  }
  Device getDevice() const override { return CurrentDevice(); }
  void setDevice(Device device) const override { CurrentGpu() = GpuOf(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) CurrentGpu() = static_cast<unsigned char>(device.index());
  }
  Device exchangeDevice(Device device) const override {
    const Device before = CurrentDevice();
    setDevice(device);
    return before;
  }

  Stream getStream(Device device) const override {
    device = Resolve(device);
    return Stream(Stream::UNSAFE, device, CurrentHandle(device));
  }
  Stream getDefaultStream(Device device) const override {
    return Stream(Stream::DEFAULT, Resolve(device));
  }
  Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    const gpu::Stream stream = TheGpus().PoolStream(GpuOf(device), high_priority);
    stream->timeline->site = CallerSite();
    return AsTorchStream(stream);
  }
  Stream getNewStream(Device device, int priority) const override {
    return getStreamFromGlobalPool(device, priority < 0);
  }
  Stream exchangeStream(Stream stream) const override {
    return Stream(Stream::UNSAFE, stream.device(),
                  std::exchange(CurrentHandle(stream.device()), stream.id()));
  }
  bool queryStream(const Stream& stream) const override {
    return TheGpus().Query(TheGpus().Record(QueueOf(stream)));
  }
  void synchronizeStream(const Stream& stream) const override {
    NoteSynchronizing();
    TheGpus().Synchronize(QueueOf(stream), "the stream's synchronize()");
  }
  void synchronizeDevice(DeviceIndex index) const override {
    TheGpus().HostWaits(TheGpus().RecordAll(GpuOf({c10::kCUDA, index})),
                        "the device's synchronize()");
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    RecordStream(data, stream);
  }

  void record(void** event, const Stream& stream, DeviceIndex index,
              c10::EventFlag /*flag*/) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "Event device index ", +index,
                " does not match recording stream's device index ", +stream.device_index(), ".");
    if (*event == nullptr) *event = new GpuEvent;
    *static_cast<GpuEvent*>(*event) = RecordEvent(QueueOf(stream));
  }
  void destroyEvent(void* event, DeviceIndex /*index*/) const noexcept override {
    delete static_cast<GpuEvent*>(event);
  }
  void block(void* event, const Stream& stream) const override {
    if (event != nullptr) TheGpus().StreamWaits(QueueOf(stream), PlaceOf(event));
  }
  bool queryEvent(void* event) const override {
    return event == nullptr || TheGpus().Query(PlaceOf(event));
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) TheGpus().HostWaits(PlaceOf(event), "the event's synchronize()");
  }
  double elapsedTime(void* start, void* end, DeviceIndex /*index*/) const override {
    TORCH_CHECK(queryEvent(start) && queryEvent(end), "CUDA error: device not ready");
    return MillisecondsBetween(*static_cast<GpuEvent*>(start), *static_cast<GpuEvent*>(end));
  }
};

}  // namespace

void ResetCurrentStreams() { current_streams = {}; }

Device Resolve(Device device) {
  if (!device.has_index()) device = CurrentDevice();
  TORCH_CHECK(VisibleGpus() > 0, "No CUDA GPUs are available");
  TORCH_CHECK(device.index() < VisibleGpus(), "CUDA error: invalid device ordinal");
  return device;
}

gpu::Stream QueueOf(Stream stream) {
  gpu::Stream queue = TheGpus().FindStream(stream.id(), stream.device_index());
  TORCH_CHECK(queue, "CUDA error: invalid resource handle. The stream has been destroyed.");
  return queue;
}

Stream AsTorchStream(const gpu::Stream& stream) {
  return Stream(Stream::UNSAFE, {c10::kCUDA, static_cast<DeviceIndex>(stream->info().gpu)},
                stream->handle);
}

gpu::Stream CurrentStream(Device device) {
  return QueueOf(Stream(Stream::UNSAFE, device, CurrentHandle(device)));
}

std::atomic<SyncDebugMode>& TheSyncDebugMode() {
  static std::atomic<SyncDebugMode> mode{};
  return mode;
}

void NoteSynchronizing() {
  constexpr const char* kText = "called a synchronizing CUDA operation";
  TORCH_CHECK(TheSyncDebugMode() != SyncDebugMode::kError, kText);
  if (TheSyncDebugMode() == SyncDebugMode::kWarn) {
    TORCH_WARN(kText);
  }
}

void RegisterDeviceGuard() {
  static const auto* const guard = new EmulatedGuard;
  const c10::impl::DeviceGuardImplRegistrar registered(c10::kCUDA, guard);
}

}  // namespace ranktest::internal
