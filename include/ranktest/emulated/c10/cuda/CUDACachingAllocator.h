// libtorch's allocator for CUDA, on the emulated GPU. It keeps no cache, and of its statistics only
// the current and peak bytes over all pools.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/cuda/CUDAGuard.h>

namespace c10::cuda::inline emulated::CUDACachingAllocator {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatType;
using c10::CachingDeviceAllocator::DeviceStats;

inline DeviceAllocator* get() {
  device_count_ensure_non_zero();
  return getDeviceAllocator(kCUDA);
}

inline void recordStream(const DataPtr& data, CUDAStream stream) {
  get()->recordStream(data, stream);
}
inline void emptyCache(MempoolId_t /*pool*/ = {0, 0}) {}
inline DeviceStats getDeviceStats(DeviceIndex index) { return get()->getDeviceStats(index); }
inline void resetAccumulatedStats(DeviceIndex index) { get()->resetAccumulatedStats(index); }
inline void resetPeakStats(DeviceIndex index) { get()->resetPeakStats(index); }

void* raw_alloc(std::size_t bytes);
void raw_delete(void* pointer);
inline void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) {
  const CUDAStreamGuard guard(getStreamFromExternal(stream, current_device()));
  return raw_alloc(bytes);
}

}  // namespace c10::cuda::inline emulated::CUDACachingAllocator
