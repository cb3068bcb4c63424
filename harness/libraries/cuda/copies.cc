// The CUDA runtime's copies and sets. When each makes the host wait is taken from the page "API
// synchronization behavior" of its manual, and from "Peer-to-peer memory copy" in the guide.

#include <cstring>

#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/streams.h"

namespace ranktest::internal {
namespace {

// One side of a copy.
struct Rows {
  Rows(const void* pointer, std::size_t given_pitch, std::size_t given_width,
       std::size_t given_height)
      : pitch(given_pitch),
        width(given_width),
        height(given_height),
        memory(Locate(pointer, bytes())) {
    Require(pointer != nullptr, cudaErrorInvalidValue, "a pointer is null");
    if (!memory.flaw.empty()) throw CudaError(cudaErrorInvalidValue, "it was given " + memory.flaw);
  }

  std::size_t bytes() const { return (height - 1) * pitch + width; }
  ByteRegion region() const {
    return {memory.address,
            1,
            {static_cast<std::int64_t>(height), static_cast<std::int64_t>(width)},
            {static_cast<std::int64_t>(pitch), 1}};
  }
  bool is_pageable() const { return memory.allocation == nullptr; }
  bool is_device_only() const { return !is_pageable() && !memory.allocation->host_may_use(); }

  void AddTo(gpu::Operands& operands, bool write) const {
    if (is_pageable()) return;
    operands.push_back(
        {memory.allocation, {region(), write}, {}, {static_cast<std::int64_t>(height * width)}});
  }

  std::size_t pitch;
  std::size_t width;
  std::size_t height;
  Located memory;
};

void EnqueueCopy(const char* op, const gpu::Stream& stream, const Rows& to, const Rows& from) {
  gpu::Command command{gpu::Command::Kind::kWork, op, CallerSite()};
  from.AddTo(command.operands, false);
  to.AddTo(command.operands, true);
  // The program may use a pageable source again as soon as the call returns.
  std::string staged(from.is_pageable() ? from.memory.Reach(0) : "",
                     from.is_pageable() ? from.bytes() : 0);
  command.run = [to, from, staged = std::move(staged)](const gpu::Event& /*own*/) {
    const char* const source = from.is_pageable() ? staged.data() : from.memory.Reach(from.bytes());
    char* const target = to.memory.Reach(to.bytes());
    for (std::size_t row = 0; row < to.height; ++row)
      std::memmove(target + row * to.pitch, source + row * from.pitch, to.width);
  };
  TheGpus().Enqueue(stream, std::move(command));
}

// On the default stream, a copy between two GPUs comes after all their work, and before all to
// come.
void EnqueueBetweenAll(const char* op, const gpu::Stream& stream, const Rows& to,
                       const Rows& from) {
  const auto both = {to.memory.allocation->gpu, from.memory.allocation->gpu, CurrentGpu()};
  for (const int gpu : both) TheGpus().StreamWaits(stream, TheGpus().RecordAll(gpu));
  EnqueueCopy(op, stream, to, from);
  for (const int gpu : both) TheGpus().AllStreamsWait(gpu, TheGpus().Record(stream));
}

struct CopyCall {
  const char* op;
  cudaStream_t stream;
  bool async;
  cudaMemcpyKind kind;
};

void Copy(const CopyCall& call, void* target, std::size_t to_pitch, const void* source,
          std::size_t from_pitch, std::size_t width, std::size_t height) {
  const gpu::Stream stream = StreamOf(call.stream);
  const auto kind = static_cast<unsigned>(call.kind);
  Require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection,
          "there is no such kind of copy");
  Require(width <= to_pitch && width <= from_pitch, cudaErrorInvalidPitchValue,
          "a pitch is less than the width");
  if (width == 0 || height == 0) return;
  const Rows to(target, to_pitch, width, height);
  const Rows from(source, from_pitch, width, height);
  const bool both = kind == cudaMemcpyDeviceToDevice;
  const bool bad_target = to.is_pageable() && (both || kind == cudaMemcpyHostToDevice);
  const bool bad_source = from.is_pageable() && (both || kind == cudaMemcpyDeviceToHost);
  Require(!bad_target && !bad_source, cudaErrorInvalidValue,
          "by the kind of copy a pointer is the GPU's, and it is the host's");

  // The manual of cudaMemcpyAsync() forbids it. A copy onto itself does no harm.
  if ((target != source || to_pitch != from_pitch) && to.region().Overlaps(from.region())) {
    ReportGpuMisuse({call.op, CallerSite(), "was given a source and a destination that overlap",
                     "Copy through a third buffer."});
  }

  const bool stays_on_gpus = to.is_device_only() && from.is_device_only();
  const bool stages = from.is_pageable() && to.is_device_only();
  const bool on_host = !to.memory.is_on_gpu() && !from.memory.is_on_gpu();
  if (stages && !call.async) TheGpus().Synchronize(stream, call.op);
  if (stays_on_gpus && to.memory.allocation->gpu != from.memory.allocation->gpu && !call.async) {
    EnqueueBetweenAll(call.op, stream, to, from);
  } else {
    EnqueueCopy(call.op, stream, to, from);
  }
  if (stages && !call.async) TheGpus().NoteUpload(*to.memory.allocation, stream);
  if (on_host || to.is_pageable() || (!call.async && !stays_on_gpus && !stages))
    TheGpus().Synchronize(stream, call.op);
}

cudaError_t CopyRows(const CopyCall& call, void* to, std::size_t to_pitch, const void* from,
                     std::size_t from_pitch, std::size_t width, std::size_t height) {
  return CudaCall(call.op, [&] { Copy(call, to, to_pitch, from, from_pitch, width, height); });
}

cudaError_t CopyBytes(const CopyCall& call, void* to, const void* from, std::size_t bytes) {
  return CopyRows(call, to, bytes, from, bytes, bytes, 1);
}

cudaError_t CopyToPeer(const CopyCall& call, void* to, int to_gpu, const void* from, int from_gpu,
                       std::size_t bytes) {
  return CudaCall(call.op, [&] {
    ExistingGpu(to_gpu);
    ExistingGpu(from_gpu);
    Copy(call, to, bytes, from, bytes, bytes, 1);
  });
}

cudaError_t Set(const char* op, cudaStream_t handle, bool async, void* pointer, std::size_t pitch,
                int value, std::size_t width, std::size_t height) {
  return CudaCall(op, [&] {
    const gpu::Stream stream = StreamOf(handle);
    Require(width <= pitch, cudaErrorInvalidValue, "the pitch is less than the width");
    if (width == 0 || height == 0) return;
    const Rows rows(pointer, pitch, width, height);
    Require(!rows.is_pageable(), cudaErrorInvalidValue, "it was given pageable memory of the host");
    gpu::Command command{gpu::Command::Kind::kWork, op, CallerSite()};
    rows.AddTo(command.operands, true);
    command.run = [=](const gpu::Event& /*own*/) {
      char* const first = rows.memory.Reach(rows.bytes());
      for (std::size_t row = 0; row < height; ++row) std::memset(first + row * pitch, value, width);
    };
    TheGpus().Enqueue(stream, std::move(command));
    if (!async && !rows.is_device_only()) TheGpus().Synchronize(stream, op);
  });
}

}  // namespace
}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return CopyBytes({"cudaMemcpy", nullptr, false, kind}, to, from, bytes);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return CopyBytes({"cudaMemcpyAsync", stream, true, kind}, to, from, bytes);
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  return CopyRows({"cudaMemcpy2D", nullptr, false, kind}, to, to_pitch, from, from_pitch, width,
                  height);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  return CopyRows({"cudaMemcpy2DAsync", stream, true, kind}, to, to_pitch, from, from_pitch, width,
                  height);
}

cudaError_t cudaMemcpyPeer(void* to, int to_gpu, const void* from, int from_gpu, size_t bytes) {
  return CopyToPeer({"cudaMemcpyPeer", nullptr, false, cudaMemcpyDeviceToDevice}, to, to_gpu, from,
                    from_gpu, bytes);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_gpu, const void* from, int from_gpu, size_t bytes,
                                cudaStream_t stream) {
  return CopyToPeer({"cudaMemcpyPeerAsync", stream, true, cudaMemcpyDeviceToDevice}, to, to_gpu,
                    from, from_gpu, bytes);
}

cudaError_t cudaMemset(void* pointer, int value, size_t bytes) {
  return Set("cudaMemset", nullptr, false, pointer, bytes, value, bytes, 1);
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  return Set("cudaMemsetAsync", stream, true, pointer, bytes, value, bytes, 1);
}

cudaError_t cudaMemset2D(void* pointer, size_t pitch, int value, size_t width, size_t height) {
  return Set("cudaMemset2D", nullptr, false, pointer, pitch, value, width, height);
}

cudaError_t cudaMemset2DAsync(void* pointer, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return Set("cudaMemset2DAsync", stream, true, pointer, pitch, value, width, height);
}

// What code calls that was compiled for a default stream per thread.
// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

cudaError_t cudaMemcpy_ptds(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return CopyBytes({"cudaMemcpy", cudaStreamPerThread, false, kind}, to, from, bytes);
}

cudaError_t cudaMemcpy2D_ptds(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind) {
  return CopyRows({"cudaMemcpy2D", cudaStreamPerThread, false, kind}, to, to_pitch, from,
                  from_pitch, width, height);
}

cudaError_t cudaMemset2D_ptds(void* pointer, size_t pitch, int value, size_t width, size_t height) {
  return Set("cudaMemset2D", cudaStreamPerThread, false, pointer, pitch, value, width, height);
}

cudaError_t cudaMemset_ptds(void* pointer, int value, size_t bytes) {
  return Set("cudaMemset", cudaStreamPerThread, false, pointer, bytes, value, bytes, 1);
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
