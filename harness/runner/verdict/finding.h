// What the checks conclude from the calls and values of all ranks.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "harness/runner/protocol/event.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

enum class Cause : std::uint8_t {
  kAssertion,
  kCrash,
  kExit,
  kTimeout,
  kSkip,
  kSetup,
  kMismatch,
  kDeadlock,
  kMisuse,
  kPortability,
  kDivergence,
  kRace,
  kWarning,  // It fails a case only under warnings=error.
};

// The value of the ranktest_cause property.
std::string_view CauseName(Cause cause);

// One rank's column in a table of calls.
struct RankCalls {
  struct Row {
    Call call;
    std::string group;  // Empty for the group of all ranks.
    int twin = 0;       // From 1, among groups that have the same members. 0 if it has no twin.
  };
  int rank = 0;
  std::vector<Row> rows;  // Oldest first. The last is the one in question, unless there is a state.
  std::string state;      // Such as "finished", where the rank has no call in question.
};

// Two ranks came to one collective with different stacks. Each has that call as its one row.
struct Encounter {
  std::array<RankCalls, 2> sides;
  // The same for those between the same two ranks in equal calls of one group. -1 for a barrier.
  int likeness = -1;
  bool lasting = false;  // The group's ranks have not been in step since.
};

struct Finding {
  Cause cause = Cause::kMismatch;
  RankSet ranks;  // The culprits.
  std::string text;
  std::vector<RankCalls> table;
  // Where it has no table to take them from.
  std::string file;
  int line = 0;
  // For each rank that took part, how many assertions it had failed by then.
  std::map<int, std::uint64_t> failures_before;
  // Whether it only says that a rank never got somewhere, which any early end explains.
  bool absence = false;
  std::map<int, KeyWait> keys;       // By rank, in a deadlock on the store.
  std::map<int, GpuWait> gpu_waits;  // The same, for ranks that wait for an emulated GPU.
  // The backend threw at one of its calls. A test may expect that, so alone it fails no case.
  bool refused = false;
};

}  // namespace ranktest::internal
