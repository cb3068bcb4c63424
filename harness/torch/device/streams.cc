#include "harness/torch/device/streams.h"

#include <array>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <numeric>

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "harness/base/limits.h"
#include "harness/base/text.h"
#include "harness/torch/device/memory.h"

namespace ranktest::internal {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

class Visibility {
 public:
  void Reset(int count) {
    const std::scoped_lock lock(mutex_);
    on_node_ = count;
    count_ = count == 0 ? 0 : kUnread;
  }

  int count() {
    if (count_ == kUnread) Read();
    return count_;
  }
  int Physical(int index) const { return physical_.at(static_cast<std::size_t>(index)); }

 private:
  static constexpr int kUnread = -1;

  // As in CUDA, the list ends at the first entry that names no GPU.
  void Read() {
    const std::scoped_lock lock(mutex_);
    if (count_ != kUnread) return;
    physical_.resize(static_cast<std::size_t>(on_node_));
    std::iota(physical_.begin(), physical_.end(), 0);
    if (const char* const list = std::getenv("CUDA_VISIBLE_DEVICES")) {
      physical_.clear();
      for (const std::string& word : Split(list, ',')) {
        const std::string entry(Trim(word));
        int gpu = -1;
        std::from_chars(entry.data(), entry.data() + entry.size(), gpu);
        if (gpu < 0 || gpu >= on_node_ || std::ranges::count(physical_, gpu) > 0) break;
        physical_.push_back(gpu);
      }
    }
    count_ = static_cast<int>(physical_.size());
  }

  std::mutex mutex_;
  int on_node_ = 0;
  std::vector<int> physical_;
  std::atomic<int> count_{0};
};

Visibility& TheVisibility() {
  static auto* const visibility = new Visibility;
  return *visibility;
}

struct ThreadChoices {
  DeviceIndex device = 0;
  std::array<c10::StreamId, kMaxEmulatedGpus> streams{};  // 0 is the default one.

  c10::StreamId& StreamOn(Device on) { return streams.at(static_cast<unsigned char>(on.index())); }
};
thread_local ThreadChoices choices;

struct RecordedEvent {
  VectorClock clock;
  std::chrono::steady_clock::time_point time;
};

const VectorClock& ClockOf(void* event) { return static_cast<RecordedEvent*>(event)->clock; }

class EmulatedGuard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override {
    return static_cast<DeviceIndex>(VisibleGpus());
  }
  Device getDevice() const override { return {c10::kCUDA, choices.device}; }
  void setDevice(Device device) const override { choices.device = Resolve(device).index(); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) choices.device = device.index();
  }
  Device exchangeDevice(Device device) const override {
    return {c10::kCUDA, std::exchange(choices.device, Resolve(device).index())};
  }

  Stream getStream(Device device) const override {
    device = Resolve(device);
    return Stream(Stream::UNSAFE, device, choices.StreamOn(device));
  }
  Stream getDefaultStream(Device device) const override {
    return Stream(Stream::DEFAULT, Resolve(device));
  }
  Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    device = Resolve(device);
    return AsTorchStream(device, TheGpus().PoolStream(device.index(), high_priority));
  }
  Stream getNewStream(Device device, int priority) const override {
    return getStreamFromGlobalPool(device, priority < 0);
  }
  Stream exchangeStream(Stream stream) const override {
    return Stream(Stream::UNSAFE, stream.device(),
                  std::exchange(choices.StreamOn(stream.device()), stream.id()));
  }
  bool queryStream(const Stream& stream) const override {
    return TheGpus().Query(TheGpus().Record(IdOf(stream)));
  }
  void synchronizeStream(const Stream& stream) const override {
    TheGpus().HostWaits(TheGpus().Record(IdOf(stream)));
  }
  void synchronizeDevice(DeviceIndex index) const override {
    TheGpus().HostWaits(TheGpus().RecordAllStreams(Resolve({c10::kCUDA, index}).index()));
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    if (Allocation* const allocation = AllocationOf(data))
      TheGpus().RecordStream(*allocation, IdOf(stream));
  }

  void record(void** event, const Stream& stream, DeviceIndex index,
              c10::EventFlag /*flag*/) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "Event device index ", +index,
                " does not match recording stream's device index ", +stream.device_index(), ".");
    if (*event == nullptr) *event = new RecordedEvent;
    *static_cast<RecordedEvent*>(*event) = {TheGpus().Record(IdOf(stream)),
                                            std::chrono::steady_clock::now()};
  }
  void destroyEvent(void* event, DeviceIndex /*index*/) const noexcept override {
    delete static_cast<RecordedEvent*>(event);
  }
  void block(void* event, const Stream& stream) const override {
    if (event != nullptr) TheGpus().StreamWaits(IdOf(stream), ClockOf(event));
  }
  bool queryEvent(void* event) const override {
    return event == nullptr || TheGpus().Query(ClockOf(event));
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) TheGpus().HostWaits(ClockOf(event));
  }
  double elapsedTime(void* start, void* end, DeviceIndex /*index*/) const override {
    return std::chrono::duration<double, std::milli>(static_cast<RecordedEvent*>(end)->time -
                                                     static_cast<RecordedEvent*>(start)->time)
        .count();
  }
};

}  // namespace

EmulatedGpus& TheGpus() {
  static auto* const gpus = new EmulatedGpus;
  return *gpus;
}

void ResetDevices(int count) {
  TheVisibility().Reset(count);
  choices = {};
}

int VisibleGpus() { return TheVisibility().count(); }

int PhysicalGpu(Device device) { return TheVisibility().Physical(device.index()); }

Device Resolve(Device device) {
  if (!device.has_index()) device = {c10::kCUDA, choices.device};
  TORCH_CHECK(VisibleGpus() > 0, "No CUDA GPUs are available");
  TORCH_CHECK(device.index() < VisibleGpus(), "CUDA error: invalid device ordinal");
  return device;
}

StreamId IdOf(Stream stream) {
  return stream.id() == 0 ? TheGpus().DefaultStream(stream.device_index())
                          : static_cast<StreamId>(stream.id());
}

Stream AsTorchStream(Device device, StreamId id) {
  return Stream(Stream::UNSAFE, device, static_cast<c10::StreamId>(id));
}

StreamId CurrentStream(Device device) {
  return IdOf(Stream(Stream::UNSAFE, device, choices.StreamOn(device)));
}

void RegisterDeviceGuard() {
  static const auto* const guard = new EmulatedGuard;
  const c10::impl::DeviceGuardImplRegistrar registered(c10::kCUDA, guard);
}

}  // namespace ranktest::internal
