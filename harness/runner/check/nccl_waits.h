// Words a deadlock of calls on emulated GPUs by the ways in which NCCL makes them wait.
#pragma once

#include <string>
#include <vector>

#include "harness/runner/check/group_ledger.h"
#include "harness/runner/verdict/finding.h"

namespace ranktest::internal {

// A call that can never complete. A rank has one at most.
struct CallInVain {
  const Recorded* recorded;
  bool connects;     // It is a first call, and the host waits within it.
  bool shares_rank;  // With another member of its group.
  bool lacks_finished_rank;
};

// For calls that wait for each other, in the words of the interface that made this one.
std::string AdviseOnOrder(const Call& call);

// Adds the likely reason and its remedy. A hang that not every NCCL has becomes one of portability.
void ExplainNcclWaits(const std::vector<CallInVain>& calls, Finding& finding);

}  // namespace ranktest::internal
