// Holds the calls of one group on Gloo to NCCL's rules.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "harness/runner/check/group_ledger.h"
#include "harness/runner/check/nccl_rules.h"
#include "harness/runner/protocol/event.h"

namespace ranktest::internal {

struct Breach {
  const NcclRule* rule;
  std::vector<Recorded> calls;
};

class PortabilityChecker {
 public:
  // Takes each member's calls in order.
  void Add(const Recorded& recorded);
  void Add(int rank, const WorkAsked& asked);
  // Gloo failed the call too, so a test that goes on has expected that.
  void Withdraw(int rank, std::uint64_t number);

  std::vector<Breach> Breaches() const;
  // Makes room for later breaches of the same rules.
  void ForgetIf(const std::function<bool(const Breach&)>& is_told);

 private:
  using Pair = std::pair<int, int>;
  // How far a member has come in the group's collectives.
  struct Progress {
    std::uint64_t collectives = 0;
    std::uint64_t blocking = 0;  // Those that hold up the host on NCCL, not only the stream.
    std::set<int> threads;
  };
  struct Transfer {
    Recorded recorded;
    std::uint64_t turn;  // Among its rank's unbatched calls with that peer, in either direction.
    std::uint64_t collectives;
    std::uint64_t blocking;
  };
  struct Contact {
    Recorded recorded;
    int peer;
  };

  void Note(const NcclRule& rule, std::vector<Recorded> calls);
  void AddTransfer(const Recorded& recorded, int member);
  std::vector<Recorded> BlockedFirstContacts() const;

  // Bounded for each rule and rank; more than one, since some may be withdrawn.
  std::map<std::pair<const NcclRule*, int>, std::vector<Breach>> breaches_;
  std::map<Pair, std::deque<Transfer>> unpaired_;  // By source and destination.
  std::map<Pair, std::uint64_t> turns_;            // By member and peer.
  std::map<Pair, std::deque<Contact>> contacts_;   // By member and thread.
  std::map<int, Progress> progress_;               // By member.
  bool has_wildcard_ = false;
};

}  // namespace ranktest::internal
