// Shows calls, alone and side by side.
#pragma once

#include <string>
#include <vector>

#include "harness/runner/report/places.h"
#include "harness/runner/verdict/finding.h"

namespace ranktest::internal {

// Such as "allreduce float32[1024] MAX".
std::string DescribeCall(const Call& call);

// Ranks with equal calls share a column, and the row in question is marked. Of many columns, the
// culprits and the largest are shown.
std::string ShowCallTable(const std::vector<RankCalls>& table, const RankSet& culprits,
                          const Places& places);

}  // namespace ranktest::internal
