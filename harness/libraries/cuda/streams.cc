#include "harness/libraries/cuda/streams.h"

#include <algorithm>
#include <future>

#include "harness/libraries/cuda/errors.h"
#include "harness/support/os/of_this_thread.h"

namespace ranktest::internal {
namespace {

using StreamKind = StreamInfo::Kind;

struct ApiEvent {
  int gpu;
  bool timed;
  std::optional<GpuEvent> recorded;
};

// They outlast a case, as streams do.
class ApiEvents {
 public:
  static ApiEvents& Get() {
    static auto* const events = new ApiEvents;
    return *events;
  }

  cudaEvent_t Create(ApiEvent event) {
    const std::scoped_lock lock(mutex_);
    auto* const handle = reinterpret_cast<cudaEvent_t>(AsPointer(created_ += 16));
    events_.emplace(handle, std::move(event));
    return handle;
  }
  void Destroy(cudaEvent_t handle) {
    const std::scoped_lock lock(mutex_);
    events_.erase(Find(handle));
  }
  ApiEvent Read(cudaEvent_t handle) {
    const std::scoped_lock lock(mutex_);
    return Find(handle)->second;
  }
  void Record(cudaEvent_t handle, StreamId stream) {
    const std::scoped_lock lock(mutex_);
    ApiEvent& event = Find(handle)->second;
    Require(event.gpu == TheGpus().InfoOf(stream).gpu, cudaErrorInvalidResourceHandle,
            "the event and the stream belong to different GPUs");
    event.recorded = RecordEvent(stream);
  }

 private:
  std::map<cudaEvent_t, ApiEvent>::iterator Find(cudaEvent_t handle) {
    const auto found = events_.find(handle);
    Require(found != events_.end(), cudaErrorInvalidResourceHandle,
            "the event was destroyed, or never created");
    return found;
  }

  std::mutex mutex_;
  std::map<cudaEvent_t, ApiEvent> events_;
  std::uintptr_t created_ = 0;
};

// An event that was never recorded has come to pass.
VectorClock ClockOfEvent(cudaEvent_t event) {
  return ApiEvents::Get().Read(event).recorded.value_or(GpuEvent()).clock;
}

StreamInfo InfoOf(cudaStream_t stream) { return TheGpus().InfoOf(StreamOf(stream)); }

// Not being ready is no error to remember.
cudaError_t Query(const char* name, const std::function<VectorClock()>& event) {
  bool done = true;
  const cudaError_t error = CudaCall(name, [&] { done = TheGpus().Query(event()); });
  return done ? error : cudaErrorNotReady;
}

// On a thread of its own as in CUDA, so that it may take a lock that the caller holds.
void LaunchHostFunction(StreamId stream, std::function<void()> function) {
  EmulatedGpus& gpus = TheGpus();
  const VectorClock before = gpus.Record(stream);
  const Launch launch = gpus.Run(stream, {"a host function", CallerSite(), {}, {}});
  gpus.PauseGuards(true);
  const std::shared_future done =
      std::async(std::launch::async, [&gpus, before, function = std::move(function)] {
        const std::shared_ptr<void> resume(nullptr, [&](void*) { gpus.PauseGuards(false); });
        gpus.pending().FinishKnownTo(before);
        gpus.HostFunctionBegins(before);
        InHostFunction() = true;
        function();
      }).share();
  const auto is_done = [done] {
    return done.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  gpus.pending().Add({launch, {}, is_done, [done] { done.get(); }, true});
}

}  // namespace

StreamId StreamOf(cudaStream_t stream, int gpu) {
  if (stream == cudaStreamPerThread) {
    auto& own = OfThisThread<std::map<int, StreamId>, struct PerThreadStreams>();
    const auto [entry, is_new] = own.try_emplace(gpu);
    if (is_new) entry->second = TheGpus().CreateStream({gpu, StreamKind::kBlocking});
    return entry->second;
  }
  const auto handle = static_cast<StreamHandle>(stream == cudaStreamLegacy ? 0 : AddressOf(stream));
  const std::optional<StreamId> id = TheGpus().FindStream(handle, gpu);
  if (!id)
    throw CudaError(cudaErrorInvalidResourceHandle, "the stream was destroyed, or never created");
  return *id;
}

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return CudaCall("cudaStreamCreate", [&] {
    cudaStream_t& created = Out(stream);
    Require(flags <= cudaStreamNonBlocking, cudaErrorInvalidValue, "unknown flags");
    const StreamId id = TheGpus().CreateStream(
        {CurrentGpu(),
         flags == cudaStreamDefault ? StreamKind::kBlocking : StreamKind::kNonBlocking,
         std::clamp(priority, -1, 0)});
    created = reinterpret_cast<cudaStream_t>(
        AsPointer(static_cast<std::uintptr_t>(TheGpus().InfoOf(id).handle)));
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    Require(AddressOf(stream) > AddressOf(cudaStreamPerThread), cudaErrorInvalidResourceHandle,
            "a default stream cannot be destroyed");
    TheGpus().DestroyStream(StreamOf(stream));
  });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* gpu) {
  return CudaCall(__func__, [&] { Out(gpu) = InfoOf(stream).gpu; });
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return CudaCall(__func__, [&] {
    Out(flags) =
        InfoOf(stream).kind == StreamKind::kNonBlocking ? cudaStreamNonBlocking : cudaStreamDefault;
  });
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return CudaCall(__func__, [&] {
    const StreamInfo info = InfoOf(stream);
    Out(id) = info.kind == StreamKind::kDefault ? 0 : static_cast<std::uint64_t>(info.handle);
  });
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return CudaCall(__func__, [&] { Out(priority) = InfoOf(stream).priority; });
}

// No capture can begin here.
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return CudaCall(__func__, [&] {
    StreamOf(stream);
    Out(status) = cudaStreamCaptureStatusNone;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return Query(__func__, [&] { return TheGpus().Record(StreamOf(stream)); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return CudaCall(__func__, [&] { TheGpus().Synchronize(StreamOf(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return CudaCall(__func__, [&] { TheGpus().StreamWaits(StreamOf(stream), ClockOfEvent(event)); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned flags) {
  return CudaCall(__func__, [&] {
    Require(callback != nullptr && flags == 0, cudaErrorInvalidValue,
            "it needs a callback, and flags of 0");
    LaunchHostFunction(StreamOf(stream), [=] { callback(stream, cudaSuccess, data); });
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return CudaCall(__func__, [&] {
    Require(function != nullptr, cudaErrorInvalidValue, "the function is null");
    LaunchHostFunction(StreamOf(stream), [=] { function(data); });
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return CudaCall("cudaEventCreate", [&] {
    cudaEvent_t& created = Out(event);
    Require(flags < 2 * cudaEventInterprocess, cudaErrorInvalidValue, "unknown flags");
    created = ApiEvents::Get().Create({CurrentGpu(), (flags & cudaEventDisableTiming) == 0, {}});
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return CudaCall(__func__, [&] { ApiEvents::Get().Destroy(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return CudaCall(__func__, [&] { ApiEvents::Get().Record(event, StreamOf(stream)); });
}

// The flags are for captures.
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Query(__func__, [&] { return ClockOfEvent(event); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return CudaCall(__func__, [&] { TheGpus().HostWaits(ClockOfEvent(event)); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return Query(__func__, [&] {
    const ApiEvent first = ApiEvents::Get().Read(start);
    const ApiEvent second = ApiEvents::Get().Read(end);
    if (!first.timed || !second.timed || !first.recorded || !second.recorded ||
        first.gpu != second.gpu)
      throw CudaError(cudaErrorInvalidResourceHandle,
                      "both events must have timing, be recorded, and belong to one GPU");
    Out(milliseconds) = static_cast<float>(MillisecondsBetween(*first.recorded, *second.recorded));
    VectorClock both = first.recorded->clock;
    both.Join(second.recorded->clock);
    return both;
  });
}
