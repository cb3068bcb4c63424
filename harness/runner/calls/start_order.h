// Says when each call of one group may start, so that calls give the results that they would on a
// CUDA stream although the transport runs several at once.
//
// A call waits for the earlier ones whose bytes it shares, if either writes them. And since the
// transport pairs calls by the order in which they start, collectives start in order, and so do the
// transfers with one peer.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "harness/runner/calls/footprint.h"

namespace ranktest::internal {

// It has no lock of its own.
class StartOrder {
 public:
  struct Entry {
    Footprint footprint;
    std::optional<int> peer;  // Of a transfer.
    // Transfers of one such set run at once, and may need each other.
    std::optional<int> set;
  };

  // Numbers must rise. Returns the calls that must finish before this one can start.
  std::set<std::uint64_t> Add(std::uint64_t call, Entry entry);
  // A call that may start now, and that from now on counts as started.
  std::optional<std::uint64_t> TakeReady();
  void Finish(std::uint64_t call);

 private:
  struct Node {
    Entry entry;
    std::size_t blockers = 0;
    std::vector<std::uint64_t> blocked;
  };

  std::map<std::uint64_t, Node> unfinished_;
  FootprintIndex bytes_;
  std::map<std::optional<int>, std::deque<std::uint64_t>> unstarted_;  // By peer.
  std::set<std::optional<int>> may_be_ready_;                          // Those of `unstarted_`.
};

}  // namespace ranktest::internal
