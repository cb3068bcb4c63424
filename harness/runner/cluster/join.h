// How the slots of a cluster find each other before the first test. Both functions say for whom
// they wait, and throw UsageError if the job cannot start.
#pragma once

#include <string>
#include <vector>

#include "harness/runner/cluster/members.h"
#include "harness/runner/config/settings.h"
#include "harness/runner/protocol/framing.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

struct Cluster {
  std::string address;  // Of slot 0.
  // In the order of their ranks. Slot 0 has no channel to itself.
  std::vector<SlotInfo> members;
  std::vector<Descriptor> channels;
};

// On slot 0. It stops listening once all have come.
Cluster GatherSlots(const Settings& settings, const SlotInfo& own);

struct SlotZeroLink {
  Descriptor channel;
  FrameReader commands;
  std::int64_t clock_offset_us = 0;
};

// On the others.
SlotZeroLink JoinSlotZero(const Settings& settings, const SlotInfo& own);

}  // namespace ranktest::internal
