#include "harness/libraries/cuda/streams.h"

#include <algorithm>

#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/support/os/of_this_thread.h"

namespace ranktest::internal {
namespace {

using StreamKind = gpu::StreamInfo::Kind;

struct ApiEvent {
  int gpu;
  bool timed;
  std::optional<GpuEvent> recorded{};
  CapturedPlace captured{};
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
    auto* const handle = reinterpret_cast<cudaEvent_t>(gpu::AsPointer(created_ += 16));
    events_.emplace(handle, std::move(event));
    return handle;
  }
  void Destroy(cudaEvent_t handle) {
    const std::scoped_lock lock(mutex_);
    events_.erase(Find(handle));
  }
  void DestroyAllOf(int gpu) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(events_, [&](const auto& entry) { return entry.second.gpu == gpu; });
  }
  ApiEvent Read(cudaEvent_t handle) {
    const std::scoped_lock lock(mutex_);
    return Find(handle)->second;
  }
  void Record(cudaEvent_t handle, const gpu::Stream& stream) {
    const std::scoped_lock lock(mutex_);
    ApiEvent& event = Find(handle)->second;
    Require(event.gpu == stream->info().gpu, cudaErrorInvalidResourceHandle,
            "the event and the stream belong to different GPUs");
    event.captured = IsCaptured(stream) ? RecordInCapture(stream) : CapturedPlace();
    if (!event.captured.capture) event.recorded = RecordEvent(stream);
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

// For the host to wait for it, or to ask.
ApiEvent RealEvent(cudaEvent_t handle) {
  ApiEvent event = ApiEvents::Get().Read(handle);
  if (event.captured.capture) RefuseCapturedEvent(event.captured);
  RequireCapturesToAllow();
  return event;
}

gpu::Stream RealStream(cudaStream_t handle) {
  gpu::Stream stream = StreamOf(handle);
  RequireNoCaptureOf(stream);
  RequireCapturesToAllow();
  return stream;
}

// An event that was never recorded has come to pass.
gpu::Event PlaceOf(const ApiEvent& event) { return event.recorded.value_or(GpuEvent()).event; }

void WaitForEvent(const gpu::Stream& stream, cudaEvent_t handle, unsigned flags) {
  const ApiEvent event = ApiEvents::Get().Read(handle);
  if (flags != cudaEventWaitExternal && event.captured.capture)
    return WaitInCapture(stream, event.captured);
  if (flags != cudaEventWaitExternal && IsCaptured(stream)) {
    if (!event.recorded) return;
    RefuseInCapture(stream, cudaErrorStreamCaptureIsolation,
                    "the event was recorded outside the capture. That needs cudaEventWaitExternal");
  }
  AddWork(stream, {cudaGraphNodeTypeWaitEvent, [handle](const gpu::Stream& own) {
                     TheGpus().StreamWaits(own, PlaceOf(ApiEvents::Get().Read(handle)));
                   }});
}

gpu::StreamInfo InfoOf(cudaStream_t stream) { return StreamOf(stream)->info(); }

// Not being ready is no error to remember.
cudaError_t Query(const char* name, const std::function<bool()>& is_ready) {
  bool ready = true;
  const cudaError_t error = CudaCall(name, [&] { ready = is_ready(); });
  return ready ? error : cudaErrorNotReady;
}

void LaunchHostFunction(cudaStream_t stream, std::function<void()> function) {
  AddWork(StreamOf(stream), cudaGraphNodeTypeHost,
          {gpu::Command::Kind::kHostFunction,
           "a host function",
           CallerSite(),
           {},
           [function = std::move(function)](const gpu::Event& /*own*/) {
             InHostFunction() = true;
             function();
           }});
}

// One for each GPU. They end with their thread.
struct PerThreadStreams {
  ~PerThreadStreams() {
    for (const auto& [gpu, stream] : by_gpu) TheGpus().DestroyStream(stream);
  }
  std::map<int, gpu::Stream> by_gpu;
};

}  // namespace

gpu::Stream StreamOf(cudaStream_t stream, int gpu) {
  if (stream == cudaStreamPerThread) {
    gpu::Stream& own = OfThisThread<PerThreadStreams>().by_gpu[gpu];
    if (!own)
      own = TheGpus().CreateStream({gpu, StreamKind::kBlocking, 0, "a thread's default stream"});
    return own;
  }
  gpu::Stream found = TheGpus().FindStream(
      static_cast<gpu::StreamHandle>(stream == cudaStreamLegacy ? 0 : gpu::AddressOf(stream)), gpu);
  Require(found != nullptr, cudaErrorInvalidResourceHandle,
          "the stream was destroyed, or never created");
  return found;
}

void DestroyStreamsAndEventsOf(int gpu) {
  TheGpus().DestroyStreamsOf(gpu);
  ApiEvents::Get().DestroyAllOf(gpu);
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
    const gpu::Stream made = TheGpus().CreateStream(
        {CurrentGpu(),
         flags == cudaStreamDefault ? StreamKind::kBlocking : StreamKind::kNonBlocking,
         std::clamp(priority, -1, 0)});
    made->timeline->site = CallerSite();
    created =
        reinterpret_cast<cudaStream_t>(gpu::AsPointer(static_cast<std::uintptr_t>(made->handle)));
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    Require(gpu::AddressOf(stream) > gpu::AddressOf(cudaStreamPerThread),
            cudaErrorInvalidResourceHandle, "a default stream cannot be destroyed");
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
    const gpu::Stream own = StreamOf(stream);
    Out(id) =
        own->info().kind == StreamKind::kDefault ? 0 : static_cast<std::uint64_t>(own->handle);
  });
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return CudaCall(__func__, [&] { Out(priority) = InfoOf(stream).priority; });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return Query(__func__, [&] { return TheGpus().Query(TheGpus().Record(RealStream(stream))); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return CudaCall(__func__,
                  [&] { TheGpus().Synchronize(RealStream(stream), "cudaStreamSynchronize"); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return CudaCall(__func__, [&] { WaitForEvent(StreamOf(stream), event, flags); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned flags) {
  return CudaCall(__func__, [&] {
    Require(callback != nullptr && flags == 0, cudaErrorInvalidValue,
            "it needs a callback, and flags of 0");
    RequireNoCaptureOf(StreamOf(stream));
    LaunchHostFunction(stream, [=] { callback(stream, cudaSuccess, data); });
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return CudaCall(__func__, [&] {
    Require(function != nullptr, cudaErrorInvalidValue, "the function is null");
    LaunchHostFunction(stream, [=] { function(data); });
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return CudaCall("cudaEventCreate", [&] {
    cudaEvent_t& created = Out(event);
    Require(flags < 2 * cudaEventInterprocess, cudaErrorInvalidValue, "unknown flags");
    Require((flags & cudaEventInterprocess) == 0 || (flags & cudaEventDisableTiming) != 0,
            cudaErrorInvalidValue, "cudaEventInterprocess needs cudaEventDisableTiming");
    created = ApiEvents::Get().Create({CurrentGpu(), (flags & cudaEventDisableTiming) == 0});
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return CudaCall(__func__, [&] { ApiEvents::Get().Destroy(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return CudaCall(__func__, [&] { ApiEvents::Get().Record(event, StreamOf(stream)); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (flags != cudaEventRecordExternal) return cudaEventRecord(event, stream);
  return CudaCall(__func__, [&] {
    ApiEvents::Get().Read(event);
    AddWork(StreamOf(stream), {cudaGraphNodeTypeEventRecord, [event](const gpu::Stream& own) {
                                 ApiEvents::Get().Record(event, own);
                               }});
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Query(__func__, [&] { return TheGpus().Query(PlaceOf(RealEvent(event))); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return CudaCall(__func__,
                  [&] { TheGpus().HostWaits(PlaceOf(RealEvent(event)), "cudaEventSynchronize"); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return Query(__func__, [&] {
    const ApiEvent first = RealEvent(start);
    const ApiEvent second = RealEvent(end);
    if (!first.timed || !second.timed || !first.recorded || !second.recorded ||
        first.gpu != second.gpu)
      throw CudaError(cudaErrorInvalidResourceHandle,
                      "both events must have timing, be recorded, and belong to one GPU");
    float& result = Out(milliseconds);
    if (!TheGpus().Query(first.recorded->event) || !TheGpus().Query(second.recorded->event))
      return false;
    result = static_cast<float>(MillisecondsBetween(*first.recorded, *second.recorded));
    return true;
  });
}
