// For programs that link ranktest::emulated_gpu.
#pragma once

#include <cstdint>

namespace ranktest {

// The most bytes that this rank has held at once on its GPUs during the case. It counts what
// tensors ask for, with none of the rounding and caching of a real allocator.
std::int64_t PeakGpuMemory();

}  // namespace ranktest
