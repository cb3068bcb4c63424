// Waiting for several of libtorch's futures or Works as for one.
#pragma once

#include <exception>
#include <functional>
#include <vector>

#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

// One that will hold tensors, as a Work's does.
FuturePointer NewFuture();

// Calls `done` with the first error, or null, once all the futures are complete.
void WhenAll(const std::vector<FuturePointer>& futures,
             std::function<void(std::exception_ptr)> done);

// A Work that is complete when all of `works` are.
WorkPointer JoinWorks(std::vector<WorkPointer> works);

}  // namespace ranktest::internal
