// The CUDA runtime's streams, events and host functions.
#pragma once

#include <cuda_runtime_api.h>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {

// `gpu` says whose default stream is meant. Throws CudaError for a stream that does not exist.
gpu::Stream StreamOf(cudaStream_t stream, int gpu = CurrentGpu());
void DestroyStreamsAndEventsOf(int gpu);

}  // namespace ranktest::internal
