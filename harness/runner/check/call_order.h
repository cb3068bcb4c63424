// Plays calls through as if each had to end before the next in its lane could begin, and finds
// those that would then wait for each other. Gloo lets them pass.
#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "harness/runner/check/group_ledger.h"

namespace ranktest::internal {

class CallOrder {
 public:
  using Lane = std::pair<int, int>;  // A rank, and one of its lanes.
  // Calls that follow each other in a lane with the same step run side by side.
  using Step = std::pair<int, std::int64_t>;
  // What a call has in common with its partners, and with no other.
  struct Match {
    const GroupLedger* group;
    int from;  // Members, for a send and its recv.
    int to;
    std::uint64_t nth;
    std::size_t calls;

    auto operator<=>(const Match&) const = default;
  };

  void Add(Lane lane, Step step, const Match& match, const Recorded& recorded);
  // For each lane of a circle, the call in which it would hang. A call whose partner was never
  // made is a deadlock of another kind, and is left out.
  std::vector<Recorded> Circle() const;

 private:
  struct Queued {
    Step step;
    Match match;
    Recorded recorded;
  };
  struct LaneState {
    std::deque<Queued> waiting;
    Step step;
    std::map<Match, Recorded> running;
  };
  struct Meeting {
    std::vector<Lane> made;
    std::size_t begun = 0;
  };

  void Advance(Lane first);

  std::map<Lane, LaneState> lanes_;
  std::map<Match, Meeting> meetings_;
  std::size_t waiting_ = 0;
};

}  // namespace ranktest::internal
