#include "harness/libraries/cuda/memory.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/streams.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

using MemoryKind = Allocation::Kind;

// The latest ones. Pages keeps their addresses from being used again.
struct FreedMemory {
  struct Block {
    std::uintptr_t begin;  // As the program has it.
    std::size_t bytes;
    int site;
  };
  std::mutex mutex;
  std::deque<Block> blocks;
};

void* NewMemory(MemoryKind kind, int gpu, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (gpu != kPinned) {
    // With no limit, the size that the GPU claims still tells a count that has gone wrong.
    Require(bytes <= TheGpus().UsageOf(gpu).size, cudaErrorMemoryAllocation,
            "it is more than the GPU's whole memory");
    TheGpus().RequireRoom(gpu, bytes);
  }
  const auto pages = std::make_shared<Pages>(bytes, gpu == kPinned || kind == MemoryKind::kManaged);
  std::memset(pages->data(), kPoison, bytes);
  return TheGpus()
      .Allocate({kind, gpu, pages->address(), bytes, CallerSite(), pages, pages.get()})
      ->ForProgram(pages->address());
}

Allocation& AllocationToFree(const void* pointer, bool pinned) {
  const Located found = Locate(pointer, 1);
  if (!found.flaw.empty()) throw CudaError(cudaErrorInvalidValue, "it was given " + found.flaw);
  Allocation* const allocation = found.allocation;
  Require(allocation != nullptr && allocation->begin == found.address &&
              allocation->pages != nullptr && allocation->kind != MemoryKind::kTensor &&
              (allocation->gpu == kPinned) == pinned,
          cudaErrorInvalidValue, "the pointer is not one that the matching function has returned");
  return *allocation;
}

void FreeMemory(Allocation& allocation) {
  constexpr std::size_t kMostRemembered = 512;
  auto& freed = OfThisCase<FreedMemory>();
  const std::scoped_lock lock(freed.mutex);
  freed.blocks.push_back(
      {AddressOf(allocation.ForProgram(allocation.begin)), allocation.bytes, CallerSite()});
  if (freed.blocks.size() > kMostRemembered) freed.blocks.pop_front();
  TheGpus().Free(&allocation);
}

// CUDA waits for the GPU before it unmaps anything.
void WaitAndFree(void* pointer, bool pinned) {
  if (pointer == nullptr) return;
  Allocation& allocation = AllocationToFree(pointer, pinned);
  TheGpus().HostWaits(TheGpus().RecordAllStreams(pinned ? CurrentGpu() : allocation.gpu));
  FreeMemory(allocation);
}

// Memory in stream order comes and goes as if it were written whole.
void UseWhole(StreamId stream, const char* op, Allocation& allocation) {
  const Operand whole{
      &allocation, {allocation.begin, static_cast<std::int64_t>(allocation.bytes), {}, {}}, true};
  TheGpus().Run(stream, {op, CallerSite(), {&whole, 1}, [&](std::size_t) {
                           return Count(allocation.bytes, "byte");
                         }});
}

}  // namespace

Located Locate(const void* pointer, std::size_t bytes) {
  Allocation* const allocation = TheGpus().Find(pointer);
  const std::uintptr_t address = HostAddress(pointer);
  if (allocation != nullptr) {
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
  const auto block = std::ranges::find_if(freed.blocks, [&](const FreedMemory::Block& b) {
    return AddressOf(pointer) - b.begin < b.bytes;
  });
  if (block != freed.blocks.end())
    return {nullptr, address, "memory that has been freed", "It was freed", block->site};
  if (IsGpuAddress(AddressOf(pointer)))
    return {nullptr, address, "GPU memory that has been freed, or lies outside any allocation"};
  return {nullptr, address};
}

Located LocateFor(int gpu, const void* pointer, std::size_t bytes, bool peers) {
  Located found = Locate(pointer, bytes);
  const Allocation* const allocation = found.allocation;
  if (allocation == nullptr && found.flaw.empty())
    found.flaw = "pageable memory of the host, which a GPU cannot reach";
  if (allocation == nullptr || allocation->host_may_use() || allocation->gpu == gpu ||
      (peers && TheGpus().HasPeerAccess(gpu, allocation->gpu)))
    return found;
  return {nullptr, found.address,
          "memory of another GPU: it is on GPU " + std::to_string(allocation->gpu) +
              ", and the call runs on GPU " + std::to_string(gpu),
          "It was allocated", allocation->site};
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
      CudaCall(__func__, [&] { Out(pitch) = (width + kAlignment - 1) / kAlignment * kAlignment; });
  return error != cudaSuccess ? error : cudaMalloc(pointer, *pitch * height);
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    void*& result = Out(pointer);
    const StreamId id = StreamOf(stream);
    result = NewMemory(MemoryKind::kRaw, TheGpus().InfoOf(id).gpu, bytes);
    if (result != nullptr) UseWhole(id, "cudaMallocAsync", *TheGpus().Find(result));
  });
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
    Require(pointer != nullptr && bytes > 0 && !IsGpuAddress(AddressOf(pointer)),
            cudaErrorInvalidValue, "it needs memory of the host");
    Require(TheGpus().Find(pointer) == nullptr &&
                TheGpus().Find(static_cast<char*>(pointer) + bytes - 1) == nullptr,
            cudaErrorHostMemoryAlreadyRegistered, "it overlaps pinned memory");
    TheGpus().Allocate({MemoryKind::kRegistered, kPinned, AddressOf(pointer), bytes, CallerSite()});
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return CudaCall(__func__, [&] {
    Allocation* const allocation = TheGpus().Find(pointer);
    Require(allocation != nullptr && allocation->kind == MemoryKind::kRegistered &&
                allocation->begin == AddressOf(pointer),
            cudaErrorHostMemoryNotRegistered, "cudaHostRegister() was not given this pointer");
    TheGpus().HostWaits(TheGpus().RecordAllStreams(CurrentGpu()));
    TheGpus().Free(allocation);
  });
}

cudaError_t cudaHostGetDevicePointer(void** on_gpu, void* pointer, unsigned flags) {
  return CudaCall(__func__, [&] {
    const Allocation* const allocation = TheGpus().Find(pointer);
    Require(allocation != nullptr && allocation->host_may_use() && flags == 0,
            cudaErrorInvalidValue, "it needs pinned memory, and flags of 0");
    Out(on_gpu) = pointer;
  });
}

cudaError_t cudaFree(void* pointer) {
  return CudaCall(__func__, [&] { WaitAndFree(pointer, false); });
}

cudaError_t cudaFreeHost(void* pointer) {
  return CudaCall(__func__, [&] { WaitAndFree(pointer, true); });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    if (pointer == nullptr) return;
    Allocation& allocation = AllocationToFree(pointer, false);
    UseWhole(StreamOf(stream), "cudaFreeAsync", allocation);
    FreeMemory(allocation);
  });
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return CudaCall(__func__, [&] {
    const MemoryUsage usage = TheGpus().UsageOf(CurrentGpu());
    if (available != nullptr) *available = usage.size - usage.held;
    if (total != nullptr) *total = usage.size;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return CudaCall(__func__, [&] {
    cudaPointerAttributes& result = Out(attributes) = {};
    const Allocation* const allocation = TheGpus().Find(pointer);
    void* const own = AsPointer(AddressOf(pointer));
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
