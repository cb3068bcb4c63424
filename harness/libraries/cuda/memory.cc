#include "harness/libraries/cuda/memory.h"

#include <algorithm>
#include <deque>

#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

using gpu::AddressOf;
using gpu::kPinned;
using AllocationPointer = std::shared_ptr<gpu::Allocation>;
using MemoryKind = gpu::Allocation::Kind;

// All of it is touched at once, and takes the host's memory.
constexpr std::size_t kMostManaged = std::size_t{80} << 30;

// The latest ones. Their addresses are not given out again soon.
struct FreedMemory {
  struct Block {
    std::uintptr_t begin;
    std::size_t bytes;
    int site;
  };
  std::mutex mutex;
  std::deque<Block> blocks;
};

// CUDA waits for the GPU before it unmaps anything. For memory of a pool, the manual of cudaFree()
// leaves that to the caller.
cudaError_t WaitAndFree(const char* name, void* pointer, bool pinned) {
  return CudaCall(name, [&] {
    if (pointer == nullptr) return;
    RequireCapturesToAllow();
    const AllocationPointer allocation = AllocationToFree(pointer, pinned);
    gpu::Machine& gpus = TheGpus();
    if (allocation->kind == MemoryKind::kPooled) {
      const gpu::Stream host = gpus.CreateStream(
          {allocation->gpu, gpu::StreamInfo::Kind::kNonBlocking, 0, std::string(kTheHost)});
      gpus.Enqueue(host, UseOfWhole(name, allocation));
      gpus.Synchronize(host, name);
      gpus.DestroyStream(host);
    } else {
      gpus.HostWaits(gpus.RecordAll(pinned ? CurrentGpu() : allocation->gpu), name);
    }
    FreeMemory(allocation);
  });
}

}  // namespace

void* NewMemory(MemoryKind kind, int gpu, std::size_t bytes) {
  if (kind != MemoryKind::kPooled) RequireCapturesToAllow();
  if (bytes == 0) return nullptr;
  // With no limit, the size that the GPU claims still tells a count that has gone wrong.
  Require(gpu == kPinned || (kind == MemoryKind::kManaged && bytes <= kMostManaged) ||
              bytes <= TheGpus().memory().UsageOf(gpu).size,
          cudaErrorMemoryAllocation, "it is more than the GPU's whole memory");
  return gpu::AsPointer(TheGpus().Allocate({kind, gpu, bytes, CallerSite()})->begin);
}

AllocationPointer AllocationToFree(const void* pointer, bool pinned) {
  const Located found = Locate(pointer, 1);
  if (!found.flaw.empty()) throw CudaError(cudaErrorInvalidValue, "it was given " + found.flaw);
  const AllocationPointer& allocation = found.allocation;
  Require(allocation != nullptr && allocation->begin == found.address && allocation->is_raw() &&
              (allocation->gpu == kPinned) == pinned,
          cudaErrorInvalidValue, "the pointer is not one that the matching function has returned");
  return allocation;
}

void FreeMemory(const AllocationPointer& allocation) {
  constexpr std::size_t kMostRemembered = 512;
  if (const auto is_in_use = allocation->is_in_use_by_graph.lock()) {
    *is_in_use = false;
    return;
  }
  if (allocation->pool) allocation->pool->used -= allocation->bytes;
  auto& freed = OfThisCase<FreedMemory>();
  const std::scoped_lock lock(freed.mutex);
  freed.blocks.push_back({allocation->begin, allocation->bytes, CallerSite()});
  if (freed.blocks.size() > kMostRemembered) freed.blocks.pop_front();
  TheGpus().Free(allocation);
}

gpu::Command UseOfWhole(const char* op, const AllocationPointer& allocation) {
  return {gpu::Command::Kind::kWork,
          op,
          CallerSite(),
          {{allocation,
            {allocation->whole(), true},
            {},
            {static_cast<std::int64_t>(allocation->bytes)}}},
          [](const gpu::Event& /*own*/) {}};
}

bool MayUse(int gpu, const gpu::Allocation& allocation) {
  if (allocation.pool) return allocation.pool->is_open_to.at(static_cast<std::size_t>(gpu));
  return allocation.host_may_use() || TheGpus().HasPeerAccess(gpu, allocation.gpu);
}

Located OutsideItsTime(const gpu::Allocation& of_graph, std::uintptr_t address) {
  return {nullptr, address, "memory of a graph that has been freed, or is yet to be allocated",
          "The graph allocates it", of_graph.site};
}

Located Locate(const void* pointer, std::size_t bytes) {
  const AllocationPointer allocation = TheGpus().memory().Find(pointer);
  const std::uintptr_t address = AddressOf(pointer);
  if (allocation != nullptr) {
    // A node may be given the address before any launch.
    if (const auto is_in_use = allocation->is_in_use_by_graph.lock();
        is_in_use && !*is_in_use && !IsAnyStreamCaptured())
      return OutsideItsTime(*allocation, address);
    const std::size_t offset = address - allocation->begin;
    if (bytes <= allocation->bytes - offset) return {allocation, address};
    return {nullptr,
            address,
            Count(bytes, "byte") + (offset == 0 ? "" : " from byte " + std::to_string(offset)) +
                ", which runs past an allocation of " + Count(allocation->bytes, "byte"),
            "That was made",
            allocation->site,
            true};
  }
  auto& freed = OfThisCase<FreedMemory>();
  const std::scoped_lock lock(freed.mutex);
  const auto block = std::ranges::find_if(
      freed.blocks, [&](const FreedMemory::Block& b) { return address - b.begin < b.bytes; });
  if (block != freed.blocks.end() && TheGpus().memory().IsReserved(pointer))
    return {nullptr, address, "memory that has been freed", "It was freed", block->site};
  if (TheGpus().memory().IsGpuPointer(pointer))
    return {nullptr, address, "GPU memory that has been freed, or lies outside any allocation"};
  return {nullptr, address};
}

Located LocateFor(int gpu, const void* pointer, std::size_t bytes, bool peers) {
  Located found = Locate(pointer, bytes);
  const AllocationPointer& allocation = found.allocation;
  if (allocation == nullptr && found.flaw.empty())
    found.flaw = "pageable memory of the host, which a GPU cannot reach";
  if (allocation == nullptr || allocation->host_may_use() || allocation->gpu == gpu ||
      (peers && MayUse(gpu, *allocation)))
    return found;
  return {
      nullptr, found.address,
      "memory of another GPU: it is on GPU " + std::to_string(allocation->gpu) +
          ", and the call runs on GPU " + std::to_string(gpu) +
          (peers && allocation->pool ? ", to which cudaMemPoolSetAccess() has not opened its pool"
                                     : ""),
      "It was allocated", allocation->site};
}

void FreeAllMemoryOf(int gpu) {
  for (const AllocationPointer& allocation : TheGpus().memory().All()) {
    if ((allocation->is_raw() || allocation->kind == MemoryKind::kOfHeap) && allocation->gpu == gpu)
      FreeMemory(allocation);
  }
}

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return CudaCall(__func__, [&] {
    void*& result = Out(pointer);
    result = NewMemory(MemoryKind::kRaw, CurrentGpu(), bytes);
  });
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  constexpr std::size_t kAlignment = 512;
  const cudaError_t error =
      CudaCall(__func__, [&] { Out(pitch) = gpu::RoundUp(width, kAlignment); });
  return error != cudaSuccess ? error : cudaMalloc(pointer, *pitch * height);
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* memory, cudaExtent extent) {
  cudaPitchedPtr made{nullptr, 0, extent.width, extent.height};
  const cudaError_t error = cudaMallocPitch(memory == nullptr ? nullptr : &made.ptr, &made.pitch,
                                            extent.width, extent.height * extent.depth);
  if (error == cudaSuccess) *memory = made;
  return error;
}

cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned flags) {
  return CudaCall(__func__, [&] {
    void*& result = Out(pointer);
    Require(flags == cudaMemAttachGlobal || flags == cudaMemAttachHost, cudaErrorInvalidValue,
            "unknown flags");
    result = NewMemory(MemoryKind::kManaged, CurrentGpu(), bytes);
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return CudaCall(__func__, [&] {
    void*& result = Out(pointer);
    Require(flags < 2 * cudaHostAllocWriteCombined, cudaErrorInvalidValue, "unknown flags");
    result = NewMemory(MemoryKind::kRaw, kPinned, bytes);
  });
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  return CudaCall(__func__, [&] {
    Require(pointer != nullptr && bytes > 0 && !TheGpus().memory().IsGpuPointer(pointer),
            cudaErrorInvalidValue, "it needs memory of the host");
    Require(!TheGpus().memory().Overlaps(pointer, bytes), cudaErrorHostMemoryAlreadyRegistered,
            "it overlaps pinned memory");
    RequireCapturesToAllow();
    const std::shared_ptr<char> borrowed(std::shared_ptr<void>(), static_cast<char*>(pointer));
    TheGpus().Allocate({MemoryKind::kRegistered, kPinned, bytes, CallerSite(), borrowed, true});
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return CudaCall(__func__, [&] {
    const AllocationPointer allocation = TheGpus().memory().Find(pointer);
    Require(allocation != nullptr && allocation->kind == MemoryKind::kRegistered &&
                allocation->begin == AddressOf(pointer),
            cudaErrorHostMemoryNotRegistered, "cudaHostRegister() was not given this pointer");
    TheGpus().HostWaits(TheGpus().RecordAll(CurrentGpu()), "cudaHostUnregister");
    TheGpus().Free(allocation);
  });
}

cudaError_t cudaHostGetDevicePointer(void** on_gpu, void* pointer, unsigned flags) {
  return CudaCall(__func__, [&] {
    const AllocationPointer allocation = TheGpus().memory().Find(pointer);
    Require(allocation != nullptr && allocation->host_may_use() && flags == 0,
            cudaErrorInvalidValue, "it needs pinned memory, and flags of 0");
    Out(on_gpu) = pointer;
  });
}

cudaError_t cudaFree(void* pointer) { return WaitAndFree(__func__, pointer, false); }

cudaError_t cudaFreeHost(void* pointer) { return WaitAndFree(__func__, pointer, true); }

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return CudaCall(__func__, [&] {
    const gpu::MemoryUsage usage = TheGpus().memory().UsageOf(CurrentGpu());
    if (available != nullptr) *available = usage.size - usage.held;
    if (total != nullptr) *total = usage.size;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return CudaCall(__func__, [&] {
    // The struct of CUDA 12 ends after these fields.
    cudaPointerAttributes& result = Out(attributes);
    result.type = cudaMemoryTypeUnregistered;
    result.devicePointer = result.hostPointer = nullptr;
    const AllocationPointer allocation = TheGpus().memory().Find(pointer);
    void* const own = gpu::AsPointer(AddressOf(pointer));
    result.device = cudaInvalidDeviceId;
    if (allocation == nullptr || allocation->host_may_use()) result.hostPointer = own;
    if (allocation == nullptr) return;
    const bool pinned = allocation->gpu == kPinned;
    result.type = pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    if (allocation->kind == MemoryKind::kManaged) result.type = cudaMemoryTypeManaged;
    result.device = pinned ? CurrentGpu() : allocation->gpu;
    result.devicePointer = own;
  });
}
