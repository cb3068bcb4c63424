// Gives every op that the CPU can run a kernel for kCUDA.
#pragma once

namespace ranktest::internal {

// Once, and only in a rank. Throws c10::Error if libtorch's real CUDA kernels are loaded.
void RegisterKernels();

// Those that the CPU lacks, and that composites or SyncBatchNorm use for a CUDA tensor.
void RegisterCudaOnlyOps();
void RegisterAttention();

}  // namespace ranktest::internal
