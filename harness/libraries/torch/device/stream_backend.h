// A backend with ProcessGroupNCCL's order. A call is queued on a stream of the group's, wait()
// makes the current stream wait for it, and its future is complete at once.
#pragma once

#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

// `recording` gets each call on the host's views of its tensors.
BackendPointer MakeStreamBackend(BackendPointer recording);

}  // namespace ranktest::internal
