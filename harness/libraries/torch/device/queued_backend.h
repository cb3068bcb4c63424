// A backend that behaves as libtorch's ProcessGroupNCCL. Each call is a command on a stream of the
// group's.
#pragma once

#include <memory>
#include <string>

#include "harness/libraries/torch/device/lanes.h"
#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

// For members that know each other. A call without tensors first runs on `device`.
BackendPointer MakeQueuedBackend(Membership membership, int member, c10::Device device);
// For those that have only agreed on a key. This counts as a call, and does not wait.
BackendPointer MakeQueuedBackend(const std::string& key, int member, int size, Origin origin);
// For a backend that one of these has made.
const std::shared_ptr<Lanes>& LanesOf(c10d::Backend& backend);

}  // namespace ranktest::internal
