// The wire of a program without libtorch: Gloo's own library.
#pragma once

#include <memory>

#include "harness/runner/rank/wire.h"

namespace ranktest::internal {

// Only the first call does anything. If it fails, the next function says why.
void LoadGloo();
// On all ranks of the case. Throws std::runtime_error.
std::unique_ptr<Wire> ConnectWithGloo();

}  // namespace ranktest::internal
