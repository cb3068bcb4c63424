// Explains a proven deadlock: who waits for whom, and who the culprits are.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/runner/protocol/event.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

// A rank's earliest call that can never complete.
struct Wait {
  int rank = 0;
  std::uint64_t call = 0;
  RankSet needs;
};

struct Deadlock {
  RankSet culprits;
  std::string text;
};

// `keys` has the ranks that wait for the store.
Deadlock ExplainDeadlock(const std::vector<Wait>& waits, const std::map<int, KeyWait>& keys,
                         const RankSet& finished);

}  // namespace ranktest::internal
