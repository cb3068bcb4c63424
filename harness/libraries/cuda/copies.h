// The CUDA runtime's copies and sets.
#pragma once

#include <cuda_runtime_api.h>

namespace ranktest::internal {

// As cudaMemset2DAsync(), for the elements of 1, 2 or 4 bytes that a graph's node may have.
cudaError_t SetElements(const cudaMemsetParams& given, cudaStream_t stream);

}  // namespace ranktest::internal
