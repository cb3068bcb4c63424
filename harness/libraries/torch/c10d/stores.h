// libtorch's own stores, set up for a case.
#pragma once

#include <chrono>
#include <memory>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "harness/runner/config/case_spec.h"
#include "harness/support/os/network.h"

namespace ranktest::internal {

// In the supervisor, so that no rank's death takes the store from the others.
std::shared_ptr<void> ServeTcpStore(Port port, std::chrono::milliseconds timeout);

c10::intrusive_ptr<c10d::Store> ConnectStore(const Assignment& assignment,
                                             std::chrono::milliseconds timeout);

}  // namespace ranktest::internal
