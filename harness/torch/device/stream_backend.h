// A backend with ProcessGroupNCCL's order. A call is queued on a stream of the group's, wait()
// makes the current stream wait for it, and its future is complete at once.
#pragma once

#include "harness/torch/request.h"

namespace ranktest::internal {

// `gloo` gets each call on the host's views of its tensors. `store` is the group's own.
BackendPointer MakeStreamBackend(BackendPointer gloo, c10::intrusive_ptr<c10d::Store> store);

}  // namespace ranktest::internal
