// The rank parent's event loop, between the supervisor and the ranks of one case.
#pragma once

#include <sys/types.h>

#include <vector>

#include "harness/runner/protocol/framing.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

struct RankProcess {
  int rank = 0;
  pid_t pid = 0;
  Descriptor channel;
  Descriptor output;
};

// Returns when the ranks and all their descendants are gone, or when all ranks were reset, in which
// case they alone are left, in `ranks`. False if the supervisor is gone too, or the rank parent was
// told to terminate. A rank's Exited follows all else that it sent or printed. Call it with signals
// blocked.
bool RelayCase(const Descriptor& supervisor, FrameReader& commands,
               std::vector<RankProcess>& ranks);

}  // namespace ranktest::internal
