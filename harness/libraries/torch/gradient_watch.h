// Warns of a collective through which a gradient was meant to flow.
//
// Its outputs are followed through the ops that use them. Only if a backward pass comes to one of
// those has a gradient been lost, so gathering a loss for the log is left alone.
#pragma once

#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

// Does nothing unless the call has outputs of its own, and an input that autograd is recording.
void WatchGradients(const Request& request, const Call& call);
// At the end of a case.
void StopWatchingGradients();

}  // namespace ranktest::internal
