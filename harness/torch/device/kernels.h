// Gives every op that the CPU can run a kernel for kCUDA.
#pragma once

namespace ranktest::internal {

// Once, and only in a rank. Throws c10::Error if libtorch's real CUDA kernels are loaded.
void RegisterKernels();

// Ops that composites choose for a CUDA tensor, and that the CPU lacks.
void RegisterFusedCells();

}  // namespace ranktest::internal
