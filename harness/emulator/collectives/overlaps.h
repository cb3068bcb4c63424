// Finds the bytes that calls share wrongly within one command, where the race detector sees no two.
#pragma once

#include <vector>

#include "harness/emulator/collectives/member.h"

namespace ranktest::internal {

// Outputs of one call that overlap, and two calls of a member of which one writes what the other
// uses.
void ReportOverlaps(const std::vector<QueuedCall>& calls);

}  // namespace ranktest::internal
