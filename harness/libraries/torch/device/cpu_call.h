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

void CallOnCpu(const c10::OperatorHandle& op, const OpTraits& traits, torch::jit::Stack& stack);

// For Command::run. On whichever thread, `work` runs unwatched and with the modes that libtorch has
// on this one now.
std::function<void(const gpu::Event&)> AsLaunched(std::function<void()> work);

}  // namespace ranktest::internal
