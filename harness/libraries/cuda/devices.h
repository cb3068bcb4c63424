// The GPUs, as the CUDA runtime describes them.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace ranktest::internal {

// Returns it, or throws CudaError.
int ExistingGpu(int gpu);

// Those of compute capability 8.0. Throws likewise.
cudaDeviceProp PropertiesOf(int gpu);
// What is not emulated has 0, so that programs take their other path. Throws likewise.
int AttributeOf(int gpu, cudaDeviceAttr attribute);
inline constexpr const char* kNameOfGpu = "ranktest emulated GPU";
cudaUUID_t UuidOf(int identity);
// Among the GPUs of the node, or -1.
int IndexOfPciBusId(const std::string& text);
// Only that of the heap has an effect. Throws likewise.
std::size_t LimitOf(int gpu, cudaLimit limit);
inline constexpr int kMostBlocksPerMultiprocessor = 32;
// These two are in kilohertz.
inline constexpr int kClockRate = 1'410'000;
inline constexpr int kMemoryClockRate = 1'593'000;

}  // namespace ranktest::internal
