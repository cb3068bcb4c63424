// Whether calls that meet each other fit together.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/runner/protocol/call.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

struct Party {
  int rank = 0;                // In the world, unless `noun` says otherwise.
  const Call* call = nullptr;  // Null if the rank has not made the call yet.
  std::string_view noun = "rank";

  std::string Name() const { return NameRanks({rank}, noun); }
};

struct Disagreement {
  RankSet odd;  // All that took part, if there is no majority.
  std::string text;
};

// Compares what two calls of one collective must have in common. It is cheap, and misses what
// only the whole group shows, such as all-to-all splits.
bool SameSignature(const Call& a, const Call& b);

// `parties` has one entry per member, in the group's order.
std::optional<Disagreement> CompareCollective(const std::vector<Party>& parties);

std::optional<Disagreement> CompareTransfer(const Party& sender, const Party& receiver);
// The same for MPI, where a receive may have more room than its message needs.
std::optional<Disagreement> CompareMessage(const Party& sender, const Party& receiver);

}  // namespace ranktest::internal
