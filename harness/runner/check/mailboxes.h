// Pairs the sends and receives of one of MPI's communicators, by the standard's rules: a receive
// takes the first message that fits its source and tag, and a message the first such receive.
#pragma once

#include <list>
#include <map>
#include <vector>

#include "harness/runner/check/group_ledger.h"

namespace ranktest::internal {

class Mailboxes {
 public:
  struct Pair {
    Recorded send;
    Recorded receive;  // Or a probe, which has left the message where it is.
  };

  // Takes each member's calls in the order in which it made them. It does not keep a poll.
  std::vector<Pair> Add(const Recorded& recorded);
  // False unless it is a receive that has no message yet.
  bool Withdraw(const Recorded& recorded);

  // As GroupLedger's.
  std::map<int, int> WaitingSenders(int member, int tag) const;
  std::vector<Recorded> Unreceived() const;

 private:
  struct Mailbox {
    std::list<Recorded> sends;
    std::list<Recorded> receives;
  };

  std::map<int, Mailbox> by_member_;
};

inline bool IsProbe(const Call& call) { return call.mode >= TransferMode::kProbe; }

}  // namespace ranktest::internal
