// The record of one case from which its verdict is drawn: events, and the supervisor's own acts.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "harness/runner/protocol/event.h"
#include "harness/runner/verdict/finding.h"

namespace ranktest::internal {

struct DeadlinePassed {
  RankSet suspects{};  // The culprits of a deadlock that could not be proven.
};
// The supervisor told all ranks to exit, or to be reset.
struct Released {};
// This entry of CaseSpec::faults has struck its rank.
struct FaultFired {
  std::uint64_t index = 0;
  bool lethal = false;
};
struct Interrupted {
  int signal = 0;
  bool takes_stacks = false;
};
// Stands where this many of a rank's failures were dropped, between the first and the last.
struct FailuresLeftOut {
  std::uint64_t count = 0;
};

using Fact = std::variant<PhaseEntered, Failed, Skipped, PropertyRecorded, SetupFailed, Finished,
                          Crashed, ExitCalled, StacksTaken, Suspended, Exited, CallFailed, Misused,
                          DeadlinePassed, Released, Interrupted, FailuresLeftOut, Finding, WasReset,
                          FaultFired, BadAccess, GpuMisused>;

struct Entry {
  int rank = kAllRanks;
  Fact fact;
};

// In order of arrival, which is the true order within each rank but not between ranks.
using History = std::vector<Entry>;

}  // namespace ranktest::internal
