// Pairs the calls of one group's members, and forgets each call once it has met its partners.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "harness/runner/check/call_matching.h"

namespace ranktest::internal {

// A call, with the few that its rank made before it, for the report.
struct Recorded {
  int rank = 0;
  std::shared_ptr<const Call> call;
  std::array<std::shared_ptr<const Call>, 2> before;  // Oldest first; null where there was none.
  int member = 0;                      // As which the rank made it: its number within the group.
  std::optional<Envelope> envelope{};  // For a receive of MPI's that is complete.
};

struct Mismatch {
  Disagreement disagreement;
  std::vector<Recorded> calls;
};

class GroupLedger {
 public:
  // `members` has the rank that holds each, or -1 where that has yet to join.
  explicit GroupLedger(std::vector<int> members);
  // Returns whether the member was the last to join.
  bool Seat(int member, int rank);
  bool IsSeated(int member) const {
    return member >= 0 && std::cmp_less(member, members_.size()) &&
           members_[static_cast<std::size_t>(member)] >= 0;
  }
  RankSet ranks() const;

  // Takes each member's calls in the order in which it made them. Returns those that this one
  // completes, itself included.
  std::vector<Recorded> Add(const Recorded& recorded);
  // A recvAnysource has received from member `source`.
  std::vector<Recorded> Resolve(const Recorded& recorded, int source);

  // Collectives no longer need this rank's members. Returns the calls that this completes.
  std::vector<Recorded> Drop(int rank);

  // The backend has failed its members, so their further calls need not fit together.
  void Break() { broken_ = true; }
  bool broken() const { return broken_; }
  std::size_t size() const { return members_.size(); }
  bool HasMember(int rank) const { return std::ranges::count(members_, rank) > 0; }

  // Of a call that Add has not returned: the ranks that it still needs. It needs any one of them
  // if it is a recvAnysource, and otherwise all. Empty if it may have a partner already.
  RankSet Needs(const Recorded& recorded) const { return RanksOf(NeededMembers(recorded)); }
  RankSet NeededMembers(const Recorded& recorded) const;
  // The members whose messages wait for `member`, each with its rank. None if a recvAnysource may
  // have taken one.
  std::map<int, int> WaitingSenders(int member, int tag) const;
  // Of a transfer: the ranks that could be at its other end.
  RankSet Partners(const Recorded& recorded) const;
  // Whether it is a transfer that a recvAnysource may have come between, so that nobody knows if it
  // has its partner.
  bool IsNearWildcard(const Recorded& recorded) const;
  // Whether a rank holds several members. Messages then name members.
  bool has_shared_rank() const { return has_shared_rank_; }

  bool has_mismatch() const { return has_mismatch_; }
  // The earliest, also among calls that some members have yet to make.
  std::optional<Mismatch> FirstMismatch() const;

  // Compares collectives that the backend refused with those that they would have met.
  std::optional<Mismatch> CompareRefused(const std::vector<Recorded>& refused) const;

 private:
  // One collective: the nth call of each member.
  struct Round {
    std::vector<Recorded> calls;
    std::size_t arrived = 0;
    std::size_t first = 0;
  };
  using Route = std::tuple<int, int, int>;  // Destination, tag and source, as members.
  using Inbox = std::pair<int, int>;        // Destination and tag.

  std::vector<Recorded> AddCollective(const Recorded& recorded, std::size_t member);
  std::vector<Recorded> AddTransfer(const Recorded& recorded, const Route& route);
  std::vector<Recorded> CloseFullRounds();
  Party PartyOf(std::size_t member, const Call* call) const;
  std::optional<Disagreement> Compare(const Round& round) const;
  std::optional<Disagreement> BlameRanks(std::optional<Disagreement> disagreement) const;
  RankSet RanksOf(const RankSet& members) const;
  bool HasUnmatchedSend(const Inbox& inbox) const;

  std::vector<int> members_;
  bool has_shared_rank_;
  bool has_mismatch_ = false;
  bool broken_ = false;
  std::set<std::size_t> dropped_;

  std::deque<Round> rounds_;
  std::vector<std::size_t> made_;  // By each member, counting forgotten rounds.
  std::size_t forgotten_ = 0;

  std::map<Route, std::deque<Recorded>> unmatched_;  // On one route, all sends or all receives.
  std::map<Inbox, int> open_wildcards_;
  std::set<Inbox> with_wildcards_;  // Now or before.
  // Where several receives were open beside a wildcard, nobody knows which got which message.
  std::set<Inbox> tangled_;
  std::optional<Mismatch> transfer_mismatch_;
};

}  // namespace ranktest::internal
