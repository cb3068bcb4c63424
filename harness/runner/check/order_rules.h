// The orders in which NCCL makes calls wait for each other, over all groups of a case, as far as
// a run does not show them by itself.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <vector>

#include "harness/runner/check/call_order.h"
#include "harness/runner/verdict/finding.h"

namespace ranktest::internal {

class OrderRules {
 public:
  struct Hang {
    Cause cause;
    std::string_view text;
    std::vector<Recorded> calls;
  };

  // Takes each rank's calls in order, for groups that are held to NCCL's rules.
  void Add(const GroupLedger& group, const Recorded& recorded);
  // A call has failed or was aborted, so nobody knows any more which calls belong together.
  void GiveUp() { orders_.reset(); }

  std::optional<Hang> FindHang() const;

 private:
  struct Orders {
    CallOrder of_threads;
    CallOrder of_gpus;  // For the C interface.
    CallOrder of_nccl2_groups;
  };

  std::optional<Orders> orders_{std::in_place};
  std::set<std::pair<int, int>>
      shared_;  // Ranks, and their groups in which one has several members.
  // By group, member, kind and peer.
  std::map<std::tuple<const GroupLedger*, int, CallKind, int>, std::uint64_t> made_;
};

}  // namespace ranktest::internal
