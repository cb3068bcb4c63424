// The host functions that EmulateKernel() gives to run in place of kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {

bool HasTwin(const void* kernel);
// For Command::run, or null if the kernel has no twin. Throws CudaError.
std::function<void(const gpu::Event&)> RunnerOfTwin(const void* kernel,
                                                    const cudaLaunchConfig_t& config,
                                                    void** arguments, const std::string& name,
                                                    int site);

// Reports the misuse, and throws.
[[noreturn]] void RefuseKernel(cudaError_t code, GpuMisused misused,
                               std::optional<std::uint64_t> failures_before = {});

}  // namespace ranktest::internal
