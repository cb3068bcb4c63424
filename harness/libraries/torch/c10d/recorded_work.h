// The Work that a test gets: the backend's own, with every way of waiting for it noted.
#pragma once

#include <memory>
#include <vector>

#include "harness/libraries/torch/request.h"
#include "harness/runner/calls/open_call.h"

namespace ranktest::internal {

// One of the calls that a Work stands for.
struct IssuedCall {
  std::shared_ptr<OpenCall> open;
  WorkPointer work;               // Null in a batch for which the backend gives one Work.
  c10d::Backend* gloo = nullptr;  // The backend, if it is Gloo.
};

WorkPointer RecordWork(WorkPointer work, std::vector<IssuedCall> calls);

// All calls of the backend then fail, here and on its other members.
void CloseConnections(c10d::Backend& gloo);

}  // namespace ranktest::internal
