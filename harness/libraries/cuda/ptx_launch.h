// Makes a launch of device code a command of its stream.
#pragma once

#include "harness/emulator/gpu/command.h"
#include "harness/emulator/kernels/launch.h"

namespace ranktest::internal {

// For Command::run. The module and the kernel last for good.
std::function<void(const gpu::Event&)> RunnerOf(const ptx::Module& module,
                                                const ptx::Kernel& kernel, ptx::Launch launch,
                                                bool is_cooperative);

}  // namespace ranktest::internal
