// The GPUs, as the CUDA runtime describes them.
#pragma once

namespace ranktest::internal {

// Returns it, or throws CudaError.
int ExistingGpu(int gpu);

}  // namespace ranktest::internal
