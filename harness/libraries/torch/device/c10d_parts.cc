#include "harness/libraries/torch/device/c10d_parts.h"

#include <map>

#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/request.h"

// libtorch exports it, and does not install the header that declares it.
namespace c10d {
TORCH_DECLARE_TYPED_REGISTRY(GlooAllreduceRegistry, c10::DeviceType, ProcessGroupGloo::AsyncWork,
                             c10::intrusive_ptr, std::shared_ptr<gloo::Context>,
                             std::vector<at::Tensor>&, ReduceOp, std::uint32_t, std::uint64_t,
                             std::chrono::milliseconds);
}  // namespace c10d

namespace ranktest::internal {
namespace {

using GlooWork = c10d::ProcessGroupGloo::AsyncWork;

// It goes through pinned memory, with the copies on streams of the pool: ProcessGroupGlooCuda.cpp.
class StagedAllreduce final : public GlooWork {
 public:
  StagedAllreduce(const std::shared_ptr<gloo::Context>& context, const Tensors& tensors,
                  const c10d::ReduceOp& op, std::uint32_t tag, std::uint64_t number,
                  std::chrono::milliseconds timeout)
      : AsyncWork(context, {tensors}, c10d::OpType::ALLREDUCE, number, timeout), tensors_(tensors) {
    for (const at::Tensor& tensor : tensors_) {
      const c10::cuda::CUDAStream stream =
          streams_.emplace_back(c10::cuda::getStreamFromPool(true, tensor.device().index()));
      TheGpus().StreamWaits(QueueOf(stream), TheGpus().Record(CurrentStream(tensor.device())));
      tensor.record_stream(stream);
      const c10::cuda::CUDAStreamGuard guard(stream);
      staged_.push_back(
          at::empty_like(tensor, tensor.options().device(at::kCPU).pinned_memory(true))
              .copy_(tensor, true));
    }
    on_host_ =
        c10d::GlooAllreduceRegistry()->Create(at::kCPU, context, staged_, op, tag, number, timeout);
  }

  void run() override {
    for (const c10::cuda::CUDAStream& stream : streams_) stream.synchronize();
    on_host_->run();
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const c10::cuda::CUDAStreamGuard guard(streams_[i]);
      tensors_[i].copy_(staged_[i], true);
      ends_.push_back(TheGpus().Record(QueueOf(streams_[i])));
    }
  }

  void synchronize() override {
    for (std::size_t i = 0; i < ends_.size(); ++i)
      TheGpus().StreamWaits(CurrentStream(tensors_[i].device()), ends_[i]);
  }

  // NOLINTBEGIN(readability-const-return-type): c10d declares them so.
  const Tensors getInputTensors() override { return tensors_; }
  const Tensors getOutputTensors() override { return tensors_; }
  // NOLINTEND(readability-const-return-type)

 private:
  Tensors tensors_;
  Tensors staged_;
  std::vector<c10::cuda::CUDAStream> streams_;
  std::vector<gpu::Event> ends_;
  c10::intrusive_ptr<GlooWork> on_host_;
};

// As in reducer_cuda.cpp, a measurement waits for its two events.
class GpuTimer final : public c10d::Timer {
 public:
  explicit GpuTimer(c10::Device device) : device_(Resolve(device)) {}

  void record(Event event) override {
    Timer::record(event);
    events_[event] = RecordEvent(CurrentStream(device_));
  }

  std::optional<std::int64_t> measureDifference(Event start, Event end) override {
    if (!events_.contains(start) || !events_.contains(end)) return std::nullopt;
    for (const Event event : {start, end})
      TheGpus().HostWaits(events_[event].event, "the Reducer's timer");
    const double milliseconds = MillisecondsBetween(events_[start], events_[end]);
    if (milliseconds < 0) return std::nullopt;
    return static_cast<std::int64_t>(milliseconds * 1e6);
  }

 private:
  c10::Device device_;
  std::map<Event, GpuEvent> events_;
};

}  // namespace

void RegisterC10dParts() {
  c10d::GlooAllreduceRegistry()->Register(
      at::kCUDA,
      [](auto&&... arguments) { return c10::make_intrusive<StagedAllreduce>(arguments...); },
      c10::REGISTRY_PREFERRED);
  c10d::TimerRegistry()->Register(
      at::kCUDA, [](c10::Device device) { return std::make_unique<GpuTimer>(device); },
      c10::REGISTRY_PREFERRED);
}

}  // namespace ranktest::internal
