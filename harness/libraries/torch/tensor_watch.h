// Notices a libtorch op that writes what a call in flight uses, or reads what it writes.
#pragma once

#include "harness/libraries/torch/op_watch.h"
#include "harness/libraries/torch/request.h"
#include "harness/libraries/torch/shadow.h"
#include "harness/runner/calls/bytes_in_use.h"

namespace ranktest::internal {

// What carries out a call.
enum class Carrier : std::uint8_t { kGloo, kImitatedNccl, kNccl, kUnknown };

// From now on, and until the call ends, what touches the request's tensors is reported. `member` is
// the caller's rank within the group. An imitation of NCCL is to work on the result, unless that is
// null.
std::shared_ptr<Shadow> WatchTensors(const Call& call, const Request& request, int member,
                                     Carrier carrier);

}  // namespace ranktest::internal
