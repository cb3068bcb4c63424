// For tests that run programs with libtorch, and do not include it themselves.
#pragma once

#include "harness/runner/protocol/call.h"

namespace outside {

inline constexpr bool kNccl2 = ranktest::internal::HasNccl2(TORCH_VERSION);

}  // namespace outside
