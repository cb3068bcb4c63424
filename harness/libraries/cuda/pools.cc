// The CUDA runtime's allocator that works in stream order, with its pools.

#include <cstring>
#include <span>

#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/handles.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/streams.h"

namespace ranktest::internal {
namespace {

cudaMemPool_t NewPool(int gpu) {
  // NOLINTNEXTLINE(modernize-make-shared): it is an aggregate.
  const std::shared_ptr<gpu::Pool> pool(new gpu::Pool{ExistingGpu(gpu)});
  pool->is_open_to.at(static_cast<std::size_t>(gpu)) = true;
  return NewHandle<cudaMemPool_t>(pool);
}

struct PoolsOfGpu {
  explicit PoolsOfGpu(int gpu) : first(NewPool(gpu)) {}
  cudaMemPool_t first;
  std::atomic<cudaMemPool_t> current{first};
};

PoolsOfGpu& PoolsOf(int gpu) {
  struct AllPools {
    std::mutex mutex;
    std::map<int, PoolsOfGpu> by_gpu;
  };
  auto& all = OfThisCase<AllPools>();
  const std::scoped_lock lock(all.mutex);
  return all.by_gpu.try_emplace(gpu, gpu).first->second;
}

std::size_t GpuAt(const cudaMemLocation& location) {
  Require(location.type == cudaMemLocationTypeDevice, cudaErrorNotSupported,
          "only pools on GPUs are emulated");
  return static_cast<std::size_t>(ExistingGpu(location.id));
}

// A graph's memory has one address for all launches. It is freed when no graph has it any more,
// unless the last launch has left it to the program.
void AllocateInGraph(const gpu::Stream& stream,
                     const std::shared_ptr<gpu::Allocation>& allocation) {
  const std::shared_ptr<bool> is_in_use(
      new bool(false),
      [begin = allocation->begin, weak = std::weak_ptr(allocation)](const bool* own) {
        const auto live = TheGpus().memory().Find(gpu::AsPointer(begin));
        if (!*own && live && live == weak.lock()) FreeMemory(live);
        delete own;
      });
  allocation->is_in_use_by_graph = is_in_use;
  allocation->awaits_graph = true;
  gpu::Command command = UseOfWhole("cudaMallocAsync", allocation);
  command.run = [allocation](const gpu::Event& /*own*/) { allocation->awaits_graph = false; };
  AddWork(stream, {cudaGraphNodeTypeMemAlloc, [is_in_use, command](const gpu::Stream& branch) {
                     *is_in_use = true;
                     TheGpus().Enqueue(branch, command);
                   }});
}

void* AllocateInOrder(std::size_t bytes, cudaMemPool_t handle, const gpu::Stream& stream) {
  const auto pool = ObjectOf<gpu::Pool>(handle);
  const bool is_captured = IsCaptured(stream);
  void* const pointer = NewMemory(gpu::Allocation::Kind::kPooled, pool->gpu, bytes);
  if (pointer == nullptr) return nullptr;
  const auto allocation = TheGpus().memory().Find(pointer);
  allocation->pool = pool;
  pool->most_used = std::max(pool->most_used.load(), pool->used += bytes);
  is_captured
      ? AllocateInGraph(stream, allocation)
      : AddWork(stream, cudaGraphNodeTypeMemAlloc, UseOfWhole("cudaMallocAsync", allocation));
  return pointer;
}

void FreeInOrder(void* pointer, const gpu::Stream& stream) {
  const auto allocation = AllocationToFree(pointer, false);
  gpu::Command command = UseOfWhole("cudaFreeAsync", allocation);
  const std::shared_ptr<bool> of_graph = allocation->is_in_use_by_graph.lock();
  Require(of_graph || !IsCaptured(stream), cudaErrorInvalidValue,
          "a graph can free only what a graph has allocated");
  if (of_graph) {
    command.run = [allocation](const gpu::Event& /*own*/) {
      allocation->awaits_graph = true;
      std::memset(allocation->Reach(allocation->begin, allocation->bytes), gpu::kPoison,
                  allocation->bytes);
    };
  }
  AddWork(stream,
          {cudaGraphNodeTypeMemFree, [of_graph, allocation, command](const gpu::Stream& own) {
             TheGpus().Enqueue(own, command);
             FreeMemory(allocation);
           }});
}

// Nothing is reserved but what is in use.
std::atomic<std::uint64_t>& AttributeIn(gpu::Pool& pool, cudaMemPoolAttr attribute) {
  const auto number = static_cast<std::size_t>(attribute);
  Require(number - 1 < cudaMemPoolAttrUsedMemHigh, cudaErrorInvalidValue,
          "there is no such attribute");
  if (number <= pool.settings.size()) return pool.settings.at(number - 1);
  return attribute == cudaMemPoolAttrUsedMemHigh || attribute == cudaMemPoolAttrReservedMemHigh
             ? pool.most_used
             : pool.used;
}

std::size_t BytesOfAttribute(cudaMemPoolAttr attribute) {
  return attribute < cudaMemPoolAttrReleaseThreshold ? sizeof(int) : sizeof(std::uint64_t);
}

}  // namespace
}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    void*& result = Out(pointer);
    const gpu::Stream own = StreamOf(stream);
    result = AllocateInOrder(bytes, PoolsOf(own->info().gpu).current, own);
  });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    void*& result = Out(pointer);
    result = AllocateInOrder(bytes, pool, StreamOf(stream));
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    if (pointer != nullptr) FreeInOrder(pointer, StreamOf(stream));
  });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int gpu) {
  return CudaCall(__func__, [&] { Out(pool) = PoolsOf(gpu).first; });
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int gpu) {
  return CudaCall(__func__, [&] { Out(pool) = PoolsOf(gpu).current; });
}

cudaError_t cudaDeviceSetMemPool(int gpu, cudaMemPool_t pool) {
  return CudaCall(__func__, [&] {
    Require(ObjectOf<gpu::Pool>(pool)->gpu == gpu, cudaErrorInvalidValue,
            "the pool is another GPU's");
    PoolsOf(gpu).current = pool;
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return CudaCall(__func__, [&] {
    Require(Out(properties).allocType == cudaMemAllocationTypePinned, cudaErrorInvalidValue,
            "allocType must be cudaMemAllocationTypePinned");
    Require(properties->handleTypes == cudaMemHandleTypeNone, cudaErrorNotSupported,
            "pools for IPC are not emulated");
    Out(pool) = NewPool(static_cast<int>(GpuAt(properties->location)));
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return CudaCall(__func__, [&] {
    PoolsOfGpu& pools = PoolsOf(ObjectOf<gpu::Pool>(pool)->gpu);
    Require(pool != pools.first, cudaErrorInvalidValue, "a default pool cannot be destroyed");
    if (pools.current == pool) pools.current = pools.first;
    DestroyHandle<gpu::Pool>(pool);
  });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return CudaCall(__func__, [&] {
    const std::uint64_t own = AttributeIn(*ObjectOf<gpu::Pool>(pool), attribute);
    std::memcpy(&Out(static_cast<char*>(value)), &own, BytesOfAttribute(attribute));
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return CudaCall(__func__, [&] {
    const auto own = ObjectOf<gpu::Pool>(pool);
    std::atomic<std::uint64_t>& place = AttributeIn(*own, attribute);
    std::uint64_t given = 0;
    std::memcpy(&given, &Out(static_cast<char*>(value)), BytesOfAttribute(attribute));
    Require(&place != &own->used && (&place != &own->most_used || given == 0),
            cudaErrorInvalidValue, "an amount cannot be set, and a peak only to 0");
    place = &place == &own->most_used ? own->used.load() : given;
  });
}

cudaError_t cudaMemPoolGetAccess(cudaMemAccessFlags* flags, cudaMemPool_t pool,
                                 cudaMemLocation* location) {
  return CudaCall(__func__, [&] {
    Out(flags) = ObjectOf<gpu::Pool>(pool)->is_open_to.at(GpuAt(Out(location)))
                     ? cudaMemAccessFlagsProtReadWrite
                     : cudaMemAccessFlagsProtNone;
  });
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* accesses,
                                 size_t count) {
  return CudaCall(__func__, [&] {
    for (const cudaMemAccessDesc& access : std::span(&Out(accesses), count))
      ObjectOf<gpu::Pool>(pool)->is_open_to.at(GpuAt(access.location)) =
          access.flags != cudaMemAccessFlagsProtNone;
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t /*bytes*/) {
  return CudaCall(__func__, [&] { ObjectOf<gpu::Pool>(pool); });
}
