// How to get NCCL's result for a call out of calls that Gloo has.
#pragma once

#include <functional>
#include <vector>

#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

struct Plan {
  std::vector<Request> steps;    // For Gloo. They may run side by side.
  std::function<void()> finish;  // Runs after them. May be empty.
};

// It reads the call's inputs, so it belongs at the moment when the call starts. A call that NCCL
// would refuse is left unchanged, for Gloo to refuse it too or for the rules to report it.
Plan PlanOnGloo(const Request& request, int rank, int size);

}  // namespace ranktest::internal
