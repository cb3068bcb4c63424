// The host functions that EmulateKernel() gives to run in place of kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <vector>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {

bool HasTwin(const void* kernel);
// The bytes of each of its parameters, if it has one.
std::optional<std::vector<std::size_t>> ParametersOfTwin(const void* kernel);
// For Command::run, or null if the kernel has no twin. Throws CudaError.
std::function<void(const gpu::Event&)> RunnerOfTwin(const void* kernel,
                                                    const cudaLaunchConfig_t& config,
                                                    void** arguments, const std::string& name,
                                                    int site);

}  // namespace ranktest::internal
