// What a call of c10d asks of the communicator.
#pragma once

#include "harness/emulator/collectives/member.h"
#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

// Fills in the transfers and the operands. Throws c10::Error for arguments that NCCL's backend
// refuses, unless they have a clear meaning. NcclRules() report those.
void AddTransfers(const Request& request, QueuedCall& queued);

}  // namespace ranktest::internal
