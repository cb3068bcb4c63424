// The GPUs, as the CUDA runtime describes them.
#pragma once

#include <cuda_runtime_api.h>

namespace ranktest::internal {

// Returns it, or throws CudaError.
int ExistingGpu(int gpu);

// Those of compute capability 8.0. Throws likewise.
cudaDeviceProp PropertiesOf(int gpu);
// Only that of the heap has an effect. Throws likewise.
std::size_t LimitOf(int gpu, cudaLimit limit);
inline constexpr int kMostBlocksPerMultiprocessor = 32;
// These two are in kilohertz.
inline constexpr int kClockRate = 1'410'000;
inline constexpr int kMemoryClockRate = 1'593'000;

}  // namespace ranktest::internal
