// Makes an op for kCUDA a command of the current stream.
//
// The program needs the op's results at once, if only their shapes. On a stream that is ready, the
// CPU's kernel simply runs. On any other it first runs on stand-ins for the arguments, which gives
// the shapes and most errors, and later again on the real bytes.
#pragma once

#include <functional>

#include "harness/emulator/gpu/command.h"
#include "harness/libraries/torch/op_traits.h"

namespace ranktest::internal {

// In place of a kernel that the CPU lacks. It replaces the views of the arguments by results.
using StandIn = std::function<void(torch::jit::Stack&)>;

void CallOnCpu(const c10::OperatorHandle& op, const OpTraits& traits, torch::jit::Stack& stack,
               const StandIn& stand_in = nullptr);

// For an op of aten's. The results must be tensors, and only they count as memory of the GPU's.
void CallStandIn(const c10::OperatorHandle& op, torch::jit::Stack& stack, const StandIn& kernel);

// For Command::run. On whichever thread, `work` runs unwatched and with the modes that libtorch has
// on this one now.
std::function<void(const gpu::Event&)> AsLaunched(std::function<void()> work);

}  // namespace ranktest::internal
