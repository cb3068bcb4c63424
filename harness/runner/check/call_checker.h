// Follows the calls of all ranks of a case, and finds mismatches and deadlocks.
//
// It needs each rank's events in order, and nothing of the order between ranks. A deadlock is
// proven, not timed. Suppose that each rank has finished or has said that it is stuck on calls that
// lack a partner. The first rank to run again would need a new call from another, which would have
// had to run first; so none ever does. A call in a queue of an emulated GPU counts as made
// only once it has started.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "harness/runner/check/deadlock.h"
#include "harness/runner/check/encounters.h"
#include "harness/runner/check/group_ledger.h"
#include "harness/runner/check/mailboxes.h"
#include "harness/runner/check/meetings.h"
#include "harness/runner/check/order_rules.h"
#include "harness/runner/check/portability.h"
#include "harness/runner/protocol/event.h"
#include "harness/runner/verdict/finding.h"

namespace ranktest::internal {

class CallChecker {
 public:
  // Groups on Gloo are held to `rules`. With `calls_time_out`, the backend
  // ends a call that has no partner, and the test expects that.
  CallChecker(int world_size, Rules rules, bool calls_time_out = false);

  // Returns the calls that the event completes. Throws std::out_of_range for one that names a
  // group or a member that its rank does not have.
  std::vector<Recorded> Apply(int rank, const Event& event);

  // An injected fault has ended the rank. Barrier() and NewGroup() go on without it, and its groups
  // are checked no more. Returns the calls that this completes.
  std::vector<Recorded> Excuse(int rank);
  // In a case with parts, a rank is idle from a PartEnded until this. Unlike one that has finished,
  // it may make further calls, but not before the others have ended their part.
  void Wake(int rank);
  // The rank has finished its test, and may yet make calls as its static objects are destroyed.
  void Reopen(int rank);

  // Whether the rank has finished, is stuck, or has made a call that still lacks a partner.
  bool WaitsForOthers(int rank) const;
  // The same without being stuck, word of which may be out of date.
  bool IsFinishedOrInACall(int rank) const;

  bool HasQueuedCalls(int rank) const { return !State(rank).queued.empty(); }
  // Whether the call cannot complete until some rank makes another.
  bool LacksPartner(int rank, std::uint64_t number) const;
  // As GroupLedger's, for a recvAnysource that the rank is about to make.
  std::map<int, int> WaitingSenders(int rank, int group, int tag) const;

  // Whether calls disagree, or a rank cannot do without a call that needs a rank that has finished.
  // Other ranks may still run.
  bool Doomed() const;
  // Whether no rank can make progress any more.
  bool AtRest() const;
  // If that is so but for waits that can give way: their ranks, which then count as running.
  RankSet TakeRanksToGiveWay();
  // If that is so while ranks wait in sends that MPI may buffer: those sends, which then end.
  std::vector<Recorded> BufferSends();
  // What has been found since the last call, and stops no rank.
  std::vector<Finding> TakeFindings() { return std::exchange(findings_, {}); }
  // As AtRest(), but for ranks that wait for a key or near a wildcard, which only they can judge.
  bool SeemsAtRest() const { return rest() == Rest::kLikely; }
  // It changes whenever a rank comes to rest or leaves it, and ends what ConfirmRest() has said.
  std::uint64_t rest_changes() const { return rest_changes_; }
  void ConfirmRest() { is_rest_confirmed_ = true; }
  // Ranks that rely on calls for which they need each other, although some of their threads run.
  std::optional<Finding> SuspectCycle() const;
  // Whether every rank has finished or is stuck, be it on a call that is about to complete.
  bool AllFinishedOrStuck() const { return resting_ == ranks_.size(); }
  // The same, or relies on a call that lacks a partner, whatever its threads do meanwhile.
  bool AllFinishedOrWaiting() const;

  // The mismatch or else the deadlock, if there is one. It ends the checking, since it counts
  // calls of which the backend has not yet said whether it takes them.
  std::optional<Finding> Diagnose();

  // After Diagnose(): a rank's last call, which the backend refused, against those of its peers.
  std::optional<Finding> FindRefusedMismatch() const;
  // After Diagnose(): one finding for each of NCCL's rules that was broken.
  std::vector<Finding> PortabilityFindings() const;
  // For a case that goes on: the next such findings are about later calls.
  void ForgetBreaches();
  std::vector<Encounter> ListEncounters() const {
    return encounters_.List([this](const Recorded& recorded) { return Column(recorded, ""); });
  }

  // The rank must have made a call.
  RankCalls::Row LastRow(int rank) const { return Column(State(rank).last, "").rows.back(); }

  // Null if the rank has made none.
  const Call* LastCall(int rank) const { return State(rank).last.call.get(); }

  // The last NewGroup() that gave the rank null, or null.
  const Call* LastNullGroup(int rank) const { return State(rank).null_group.get(); }

  // Each rank's last calls, for a case that timed out. `awaited` is what ranks said they wait for.
  std::vector<RankCalls> Table(const std::map<int, std::vector<std::uint64_t>>& awaited) const;

 private:
  enum class Rest : std::uint8_t { kNone, kLikely, kProven };
  struct Membership {
    GroupLedger* ledger;
    int member;
    std::string key;
    PortabilityChecker* portability = nullptr;
  };
  struct RankState {
    std::map<int, Membership> groups;
    Recorded last;
    std::shared_ptr<const Call> null_group;
    std::map<std::uint64_t, Recorded> unsettled;
    std::set<std::uint64_t> connecting;        // Of those, the ones that wait for their meeting.
    std::map<std::uint64_t, Recorded> queued;  // Settled, and not started.
    std::map<std::uint64_t, Recorded> open;    // Settled, and still without their partners.
    // Of the open calls: those that the rank relies on, and those that it has seen fail or aborted.
    std::set<std::uint64_t> needed;
    std::set<std::uint64_t> given_up;
    std::set<std::uint64_t> suspects;  // All that are hopeless are among these.
    std::uint64_t last_refused = 0;
    std::uint64_t ever_refused = 0;  // The same, and it stays once its error has been heard.
    bool finished = false;
    std::optional<Stuck> stuck;
    std::map<std::uint64_t, Recorded> near_wildcard;  // The last few that are no longer open.
  };

  RankState& State(int rank) { return ranks_.at(static_cast<std::size_t>(rank)); }
  const RankState& State(int rank) const { return ranks_.at(static_cast<std::size_t>(rank)); }
  GroupLedger& LedgerOf(const Recorded& recorded) const;
  void SetRest(RankState& state, bool finished, std::optional<Stuck> stuck);
  Rest rest() const;
  bool IsRestCertain() const {
    return rest() == Rest::kProven || (is_rest_confirmed_ && rest() == Rest::kLikely);
  }
  // Null unless the call is a transfer that may lack its partner because of a wildcard.
  const Recorded* Doubtful(const RankState& state, std::uint64_t number) const;
  // The call for which a rank waits in vain, or null.
  const Recorded* InVain(const RankState& state, bool at_rest) const;
  void Join(int rank, const GroupJoined& joined);
  std::vector<Recorded> Make(int rank, const Call& call);
  std::vector<Recorded> Settle(int rank, const CallSettled& settled);
  std::vector<Recorded> Start(int rank, std::uint64_t number);
  void StartAll(int rank);
  std::vector<Recorded> Fail(int rank, const CallFailed& failed);
  std::vector<Recorded> Complete(int rank, const CallCompleted& completed);
  std::vector<Recorded> Cancel(int rank, std::uint64_t number);
  std::vector<Recorded> Close(const GroupLedger& ledger, std::vector<Recorded> completed);

  // These are for MPI's sends and receives, in mpi_transfers.cc.
  std::vector<Recorded> Post(const Recorded& recorded);
  void OnReceived(const Recorded& send, const Recorded& receive);
  std::optional<Finding> FindUnreceived(bool is_deadlocked) const;

  // Returns the calls that have waited to connect the group.
  std::vector<Recorded> Break(GroupLedger& ledger);
  void GiveUp(int rank, std::uint64_t number);
  void MarkFinished(int rank);
  void ListSuspects();
  bool LacksFinishedRank(const Recorded& recorded) const;
  bool ConnectsInVain(const Recorded& recorded) const;
  // The ranks for which a call waits in vain.
  RankSet NeededBy(const Recorded& recorded) const;
  // It has its partners, unless a recvAnysource has taken its message.
  bool IsBehindWildcard(const Recorded& recorded) const;
  bool Hopeless(const Recorded& recorded) const;
  bool IsOpen(const Recorded& recorded) const;
  std::optional<Finding> FindMismatch() const;
  Finding AsFinding(Mismatch mismatch) const;
  std::optional<Finding> FindHangOnNccl(Cause cause) const;
  // Settles the rank's calls. If one that connects its group must wait although its partners have
  // been made, it returns that.
  std::optional<Recorded> SettleAll(RankState& state);
  Finding AsUnmetConnection(const Recorded& recorded) const;
  std::optional<Finding> FindDeadlock(bool at_rest) const;
  // What the queues of emulated GPUs add to a deadlock.
  void ExplainQueues(const std::vector<const Recorded*>& in_vain, bool at_rest,
                     Finding& finding) const;
  // Null unless the rank is stuck on a meeting that lacks members.
  const Recorded* UnmetMeeting(const RankState& state) const;
  // With `recorded` as the call in question, or if there is a `state`, as the last call made.
  RankCalls Column(const Recorded& recorded, const std::string& state) const;

  std::map<std::string, GroupLedger> ledgers_;
  std::map<std::string, PortabilityChecker> portability_;
  std::map<RankSet, std::vector<const GroupLedger*>> by_members_;  // But for the world.
  std::map<const GroupLedger*, Mailboxes> mailboxes_;
  // For a send that was buffered, by its rank and number: the deadlock that this has ended.
  std::map<std::pair<int, std::uint64_t>, std::shared_ptr<const Finding>> avoided_;
  std::set<int> buffered_places_;
  std::set<std::pair<int, int>> misfit_places_;  // Of a send and a receive.
  std::vector<Finding> findings_;
  Meetings meetings_;
  OrderRules order_;
  Encounters encounters_;
  Rules rules_;
  bool calls_time_out_;
  std::vector<RankState> ranks_;
  RankSet finished_;
  RankSet idle_;
  RankSet excused_;
  std::size_t resting_ = 0;
  std::uint64_t rest_changes_ = 0;
  bool is_rest_confirmed_ = false;
  bool has_large_call_ = false;  // Its bytes may be on their way while all threads seem to rest.
  bool has_mismatch_ = false;
};

}  // namespace ranktest::internal
