// Finds the bytes that calls share wrongly within one command, where the race detector sees no two.
#pragma once

#include <vector>

#include "harness/emulator/collectives/member.h"

namespace ranktest::internal {

// Outputs of one call that overlap, and a recv into what another send or recv uses.
std::vector<Misused> FindOverlaps(const std::vector<QueuedCall>& calls);

}  // namespace ranktest::internal
