// The Gloo backends that the harness makes. They share one device, which is a thread with its
// connections.
#pragma once

#include <memory>

#include "harness/libraries/torch/nccl/real_gpus.h"
#include "harness/runner/rank/wire.h"

namespace ranktest::internal {

// These two connect with the other members.
BackendPointer MakeGlooBackend(const BackendArguments& arguments);
std::unique_ptr<Wire> MakeTorchWire(const BackendArguments& arguments);

}  // namespace ranktest::internal
