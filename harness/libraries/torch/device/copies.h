// Copies to, from and between GPUs, and the host's ops on pinned memory that a copy still uses.
#pragma once

#include <ATen/core/Tensor.h>

namespace ranktest::internal {

at::Tensor& CopyWithGpu(at::Tensor& to, const at::Tensor& from, bool non_blocking);

// From the first non_blocking copy of pinned memory until this, ops on the CPU are watched.
void StopWatchingHost();

}  // namespace ranktest::internal
