// libtorch's CUDA event, on the emulated GPU.
#pragma once

#include <memory>
#include <optional>

#include <c10/cuda/CUDAGuard.h>

namespace c10::cuda::inline emulated {

// It is created when it is first recorded, and until then counts as complete.
class CUDAEvent {
 public:
  CUDAEvent() noexcept = default;
  CUDAEvent(unsigned flags) noexcept : flags_(flags) {}

  operator cudaEvent_t() const { return event(); }
  cudaEvent_t event() const { return event_.get(); }
  bool isCreated() const { return event_ != nullptr; }
  DeviceIndex device_index() const { return index_; }
  std::optional<Device> device() const {
    return isCreated() ? std::optional(Device(kCUDA, index_)) : std::nullopt;
  }

  void record(const CUDAStream& stream = getCurrentCUDAStream()) {
    const CUDAGuard guard(stream.device_index());
    if (!isCreated()) {
      cudaEvent_t created = nullptr;
      C10_CUDA_CHECK(cudaEventCreateWithFlags(&created, flags_));
      event_.reset(created);
      index_ = stream.device_index();
    }
    TORCH_CHECK(index_ == stream.device_index(), "Event device ", +index_,
                " does not match recording stream's device ", +stream.device_index(), ".");
    C10_CUDA_CHECK(cudaEventRecord(event(), stream));
  }
  void recordOnce(const CUDAStream& stream) {
    if (!isCreated()) record(stream);
  }
  void block(const CUDAStream& stream) const {
    const CUDAGuard guard(stream.device_index());
    if (isCreated()) C10_CUDA_CHECK(cudaStreamWaitEvent(stream, event(), 0));
  }
  bool query() const { return !isCreated() || cudaEventQuery(event()) == cudaSuccess; }
  void synchronize() const {
    if (isCreated()) C10_CUDA_CHECK(cudaEventSynchronize(event()));
  }
  float elapsed_time(const CUDAEvent& end) const {
    float milliseconds = 0;
    C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, event(), end.event()));
    return milliseconds;
  }

 private:
  struct Destroy {
    void operator()(cudaEvent_t event) const { static_cast<void>(cudaEventDestroy(event)); }
  };

  unsigned flags_ = cudaEventDisableTiming;
  DeviceIndex index_ = -1;
  std::unique_ptr<CUevent_st, Destroy> event_;
};

}  // namespace c10::cuda::inline emulated
