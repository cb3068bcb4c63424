// What follows from the slots that a cluster has.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "harness/runner/config/case_spec.h"
#include "harness/runner/protocol/greeting.h"

namespace ranktest::internal {

// "slot 2 on host1".
std::string NameSlot(const SlotInfo& member);

// Why `newcomer` cannot run with those that have come, of which the first is slot 0. Empty if it
// can.
std::string Conflict(std::span<const SlotInfo> present, const SlotInfo& newcomer);

// For a case on `members`, which are in the order of their ranks. The addresses are left out.
std::vector<Placement> PlaceOnCluster(std::span<const SlotInfo> members);

// Why the case cannot run on these slots, or nothing.
std::string ClusterObstacle(const CaseSpec& spec, std::span<const SlotInfo> members,
                            bool has_shared_dir);

}  // namespace ranktest::internal
