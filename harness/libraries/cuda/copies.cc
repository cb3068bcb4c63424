// The CUDA runtime's copies and sets. When each makes the host wait is taken from the page "API
// synchronization behavior" of its manual, and from "Peer-to-peer memory copy" in the guide.

#include "harness/libraries/cuda/copies.h"

#include <cstring>

#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/streams.h"

namespace ranktest::internal {
namespace {

// Where one side of a copy begins, and the bytes from row to row and from slice to slice.
struct Pitched {
  const void* pointer;
  std::size_t pitch;
  std::size_t slice = 0;

  bool operator==(const Pitched&) const = default;
};

Pitched PitchedAt(const cudaPitchedPtr& memory, const cudaPos& at, const cudaExtent& extent) {
  Require(memory.ptr != nullptr && at.x + extent.width <= memory.pitch &&
              (extent.depth + at.z <= 1 || at.y + extent.height <= memory.ysize),
          cudaErrorInvalidValue,
          "a pointer is null, or the extent does not fit its pitch or its height");
  const std::size_t slice = memory.pitch * memory.ysize;
  return {static_cast<char*>(memory.ptr) + at.z * slice + at.y * memory.pitch + at.x, memory.pitch,
          slice};
}

bool IsEmpty(const cudaExtent& extent) {
  return extent.width == 0 || extent.height == 0 || extent.depth == 0;
}

// One side of a copy.
struct Rows : Pitched {
  Rows(const Pitched& start, const cudaExtent& given)
      : Pitched(start), extent(given), memory(Locate(pointer, bytes())) {
    Require(pointer != nullptr, cudaErrorInvalidValue, "a pointer is null");
    if (!memory.flaw.empty()) throw CudaError(cudaErrorInvalidValue, "it was given " + memory.flaw);
  }

  std::size_t count() const { return extent.height * extent.depth; }
  std::size_t OffsetOf(std::size_t row) const {
    return row / extent.height * slice + row % extent.height * pitch;
  }
  std::size_t bytes() const { return OffsetOf(count() - 1) + extent.width; }
  ByteRegion region() const {
    const auto whole = [](auto... numbers) {
      return std::vector{static_cast<std::int64_t>(numbers)...};
    };
    return {memory.address, 1, whole(extent.depth, extent.height, extent.width),
            whole(slice, pitch, 1)};
  }
  bool is_pageable() const { return memory.allocation == nullptr; }
  bool is_device_only() const { return !is_pageable() && !memory.allocation->host_may_use(); }

  void AddTo(gpu::Operands& operands, bool write) const {
    if (is_pageable()) return;
    operands.push_back({memory.allocation,
                        {region(), write},
                        {},
                        {static_cast<std::int64_t>(count() * extent.width)}});
  }

  cudaExtent extent;
  Located memory;
};

// The program may use a pageable source again as soon as the call returns. A graph reads it when it
// is launched, and not when its turn comes.
gpu::Command CommandToCopy(const char* op, int site, const Rows& to, const Rows& from) {
  gpu::Command command{gpu::Command::Kind::kWork, op, site};
  from.AddTo(command.operands, false);
  to.AddTo(command.operands, true);
  std::string staged;
  if (from.is_pageable()) staged.assign(from.memory.Reach(0), from.bytes());
  command.run = [to, from, staged = std::move(staged)](const gpu::Event& /*own*/) {
    const char* const source = staged.empty() ? from.memory.Reach(from.bytes()) : staged.data();
    char* const target = to.memory.Reach(to.bytes());
    for (std::size_t row = 0; row < to.count(); ++row)
      std::memmove(target + to.OffsetOf(row), source + from.OffsetOf(row), to.extent.width);
  };
  return command;
}

void EnqueueCopy(const char* op, const gpu::Stream& stream, const Rows& to, const Rows& from) {
  if (!IsCaptured(stream))
    return AddWork(stream, cudaGraphNodeTypeMemcpy, CommandToCopy(op, CallerSite(), to, from));
  CaptureWork({stream}, {cudaGraphNodeTypeMemcpy,
                         [op, site = CallerSite(), to, from](const gpu::Stream& branch) {
                           gpu::Command command = CommandToCopy(op, site, to, from);
                           RequireLiveMemory(op, site, command.operands);
                           TheGpus().Enqueue(branch, std::move(command));
                         }});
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

void Copy(const CopyCall& call, const Pitched& target, const Pitched& source,
          const cudaExtent& extent) {
  const gpu::Stream stream = StreamOf(call.stream);
  if (!call.async) RequireNoCaptureOf(stream);
  const auto kind = static_cast<unsigned>(call.kind);
  Require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection,
          "there is no such kind of copy");
  Require(extent.width <= target.pitch && extent.width <= source.pitch, cudaErrorInvalidPitchValue,
          "a pitch is less than the width");
  if (IsEmpty(extent)) return;
  const Rows to(target, extent);
  const Rows from(source, extent);
  const bool both = kind == cudaMemcpyDeviceToDevice;
  const bool bad_target = to.is_pageable() && (both || kind == cudaMemcpyHostToDevice);
  const bool bad_source = from.is_pageable() && (both || kind == cudaMemcpyDeviceToHost);
  Require(!bad_target && !bad_source, cudaErrorInvalidValue,
          "by the kind of copy a pointer is the GPU's, and it is the host's");

  // The manual of cudaMemcpyAsync() forbids it. A copy onto itself does no harm.
  if (target != source && to.region().Overlaps(from.region())) {
    ReportGpuMisuse({call.op, CallerSite(), "was given a source and a destination that overlap",
                     "Copy through a third buffer."});
  }

  if (IsCaptured(stream)) return EnqueueCopy(call.op, stream, to, from);
  const bool stays_on_gpus = to.is_device_only() && from.is_device_only();
  const bool stages = from.is_pageable() && to.is_device_only();
  const bool on_host = !to.memory.is_on_gpu() && !from.memory.is_on_gpu();
  if (stages && !call.async) TheGpus().Synchronize(stream, call.op);
  if (stages) AwaitRoomToStage(stream, from.bytes(), call.op);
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
  return CudaCall(call.op,
                  [&] { Copy(call, {to, to_pitch}, {from, from_pitch}, {width, height, 1}); });
}

cudaError_t CopySlices(const char* op, cudaStream_t stream, bool async,
                       const cudaMemcpy3DParms* given) {
  return CudaCall(op, [&] {
    Require(Out(given).srcArray == nullptr && given->dstArray == nullptr, cudaErrorNotSupported,
            "arrays are not emulated");
    Copy({op, stream, async, given->kind}, PitchedAt(given->dstPtr, given->dstPos, given->extent),
         PitchedAt(given->srcPtr, given->srcPos, given->extent), given->extent);
  });
}

cudaError_t CopyBytes(const CopyCall& call, void* to, const void* from, std::size_t bytes) {
  return CopyRows(call, to, bytes, from, bytes, bytes, 1);
}

cudaError_t CopyToPeer(const CopyCall& call, void* to, int to_gpu, const void* from, int from_gpu,
                       std::size_t bytes) {
  return CudaCall(call.op, [&] {
    ExistingGpu(to_gpu);
    ExistingGpu(from_gpu);
    Copy(call, {to, bytes}, {from, bytes}, {bytes, 1, 1});
  });
}

struct SetCall {
  const char* op;
  cudaStream_t stream;
  bool async;
  int value;
  std::size_t element = 1;  // The bytes of the value.
};

void SetBytes(const SetCall& call, const Pitched& start, const cudaExtent& extent) {
  const gpu::Stream stream = StreamOf(call.stream);
  if (!call.async) RequireNoCaptureOf(stream);
  Require(extent.width <= start.pitch, cudaErrorInvalidValue, "the pitch is less than the width");
  if (IsEmpty(extent)) return;
  const Rows rows(start, extent);
  Require(!rows.is_pageable(), cudaErrorInvalidValue, "it was given pageable memory of the host");
  gpu::Command command{gpu::Command::Kind::kWork, call.op, CallerSite()};
  rows.AddTo(command.operands, true);
  command.run = [call, rows](const gpu::Event& /*own*/) {
    char* const first = rows.memory.Reach(rows.bytes());
    for (std::size_t row = 0; row < rows.count(); ++row) {
      char* const to = first + rows.OffsetOf(row);
      std::memset(to, call.value, rows.extent.width);
      for (std::size_t at = 0; call.element > 1 && at < rows.extent.width; at += call.element)
        std::memcpy(to + at, &call.value, call.element);
    }
  };
  AddWork(stream, cudaGraphNodeTypeMemset, std::move(command));
  if (!call.async && !rows.is_device_only()) TheGpus().Synchronize(stream, call.op);
}

cudaError_t Set(const char* op, cudaStream_t stream, bool async, void* pointer, std::size_t pitch,
                int value, std::size_t width, std::size_t height) {
  return CudaCall(
      op, [&] { SetBytes({op, stream, async, value}, {pointer, pitch}, {width, height, 1}); });
}

cudaError_t SetSlices(const SetCall& call, const cudaPitchedPtr& memory, const cudaExtent& extent) {
  return CudaCall(call.op, [&] { SetBytes(call, PitchedAt(memory, {}, extent), extent); });
}

}  // namespace

cudaError_t SetElements(const cudaMemsetParams& given, cudaStream_t stream) {
  return CudaCall("a memset node", [&] {
    const std::size_t element = given.elementSize;
    Require(element == 1 || element == 2 || element == 4, cudaErrorInvalidValue,
            "an element has 1, 2 or 4 bytes");
    const std::size_t width = given.width * element;
    SetBytes({"a memset node", stream, true, static_cast<int>(given.value), element},
             {given.dst, given.height > 1 ? given.pitch : width}, {width, given.height, 1});
  });
}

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

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) {
  return CopySlices("cudaMemcpy3D", nullptr, false, copy);
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t stream) {
  return CopySlices("cudaMemcpy3DAsync", stream, true, copy);
}

cudaError_t cudaMemset3D(cudaPitchedPtr memory, int value, cudaExtent extent) {
  return SetSlices({"cudaMemset3D", nullptr, false, value}, memory, extent);
}

cudaError_t cudaMemset3DAsync(cudaPitchedPtr memory, int value, cudaExtent extent,
                              cudaStream_t stream) {
  return SetSlices({"cudaMemset3DAsync", stream, true, value}, memory, extent);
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

cudaError_t cudaMemcpy3D_ptds(const cudaMemcpy3DParms* copy) {
  return CopySlices("cudaMemcpy3D", cudaStreamPerThread, false, copy);
}

cudaError_t cudaMemset3D_ptds(cudaPitchedPtr memory, int value, cudaExtent extent) {
  return SetSlices({"cudaMemset3D", cudaStreamPerThread, false, value}, memory, extent);
}

cudaError_t cudaMemset_ptds(void* pointer, int value, size_t bytes) {
  return Set("cudaMemset", cudaStreamPerThread, false, pointer, bytes, value, bytes, 1);
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
