#include "harness/runner/check/call_checker.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace ranktest::internal {

CallChecker::CallChecker(int world_size, Rules rules, bool calls_time_out)
    : rules_(rules), calls_time_out_(calls_time_out), ranks_(static_cast<std::size_t>(world_size)) {
  std::vector<int> all(ranks_.size());
  std::iota(all.begin(), all.end(), 0);
  GroupLedger& harness = ledgers_.try_emplace("", all).first->second;
  for (const int rank : all) {
    State(rank).groups[kHarnessGroup] = {&harness, rank, ""};
    State(rank).last.rank = rank;
  }
}

std::vector<Recorded> CallChecker::Apply(int rank, const Event& event) {
  RankState& state = State(rank);
  if (const auto* made = std::get_if<CallMade>(&event)) return Make(rank, made->call);
  if (const auto* settled = std::get_if<CallSettled>(&event)) return Settle(rank, *settled);
  if (const auto* started = std::get_if<CallStarted>(&event)) return Start(rank, started->number);
  if (const auto* completed = std::get_if<CallCompleted>(&event)) return Complete(rank, *completed);
  if (const auto* failed = std::get_if<CallFailed>(&event)) return Fail(rank, *failed);
  if (const auto* left = std::get_if<GroupLeft>(&event)) {
    GroupLedger& ledger = *state.groups.at(left->group).ledger;
    return Close(ledger, ledger.Drop(rank));
  }
  if (const auto* aborted = std::get_if<CallAborted>(&event)) return Cancel(rank, aborted->number);
  const auto* crashed = std::get_if<Crashed>(&event);
  if (const auto* joined = std::get_if<GroupJoined>(&event)) {
    Join(rank, *joined);
  } else if (const auto* site = std::get_if<SiteSeen>(&event)) {
    encounters_.AddSite(rank, *site);
  } else if (const auto* asked = std::get_if<WorkAsked>(&event)) {
    if (PortabilityChecker* const portability = state.groups.at(asked->call.group).portability)
      portability->Add(rank, *asked);
  } else if (const auto* needed = std::get_if<CallNeeded>(&event)) {
    state.given_up.erase(needed->number);
    if (state.open.contains(needed->number) || state.queued.contains(needed->number))
      state.needed.insert(needed->number);
  } else if (const auto* stuck = std::get_if<Stuck>(&event)) {
    SetRest(state, state.finished, *stuck);
  } else if (std::holds_alternative<PartEnded>(event)) {
    StartAll(rank);
    idle_.insert(rank);
    SetRest(state, true, std::nullopt);
  } else if (std::holds_alternative<Resumed>(event)) {
    SetRest(state, state.finished, std::nullopt);
  } else if (std::holds_alternative<Finished>(event) || std::holds_alternative<Exited>(event) ||
             (crashed != nullptr && crashed->fatal)) {
    MarkFinished(rank);
  }
  return {};
}

std::vector<Recorded> CallChecker::Fail(int rank, const CallFailed& failed) {
  RankState& state = State(rank);
  for (auto& [key, portability] : portability_) portability.Withdraw(rank, failed.number);
  if (std::exchange(state.last_refused, 0) != failed.number) order_.GiveUp();
  const auto open = state.open.find(failed.number);
  if (const auto queued = state.queued.extract(failed.number); queued && calls_time_out_)
    return Break(LedgerOf(queued.mapped()));
  if (!failed.seen || open == state.open.end()) return {};
  if (calls_time_out_) return Break(LedgerOf(open->second));
  GiveUp(rank, failed.number);
  return {};
}

std::vector<Recorded> CallChecker::Complete(int rank, const CallCompleted& completed) {
  RankState& state = State(rank);
  const auto open = state.open.find(completed.number);
  if (open == state.open.end() || open->second.call->kind != CallKind::kRecvAnysource) return {};
  GroupLedger& ledger = LedgerOf(open->second);
  std::vector<Recorded> closed = Close(ledger, ledger.Resolve(open->second, completed.source));
  // A send that the wildcard might have taken may now have no partner.
  if (!finished_.empty()) ListSuspects();
  return closed;
}

std::vector<Recorded> CallChecker::Cancel(int rank, std::uint64_t number) {
  const auto open = State(rank).open.find(number);
  if (open == State(rank).open.end() || !IsMpiTransfer(*open->second.call)) {
    order_.GiveUp();
  } else if (const GroupLedger& ledger = LedgerOf(open->second);
             mailboxes_[&ledger].Withdraw(open->second)) {
    return Close(ledger, {open->second});
  }
  GiveUp(rank, number);
  return {};
}

void CallChecker::Wake(int rank) {
  idle_.erase(rank);
  SetRest(State(rank), false, std::nullopt);
}

void CallChecker::Reopen(int rank) {
  finished_.erase(rank);
  SetRest(State(rank), false, std::nullopt);
}

void CallChecker::GiveUp(int rank, std::uint64_t number) {
  if (State(rank).open.contains(number)) State(rank).given_up.insert(number);
}

// Its queues go on while it counts as finished.
void CallChecker::StartAll(int rank) {
  while (HasQueuedCalls(rank)) Start(rank, State(rank).queued.begin()->first);
}

void CallChecker::MarkFinished(int rank) {
  StartAll(rank);
  SetRest(State(rank), true, std::nullopt);
  if (finished_.insert(rank).second) ListSuspects();
}

void CallChecker::ListSuspects() {
  for (RankState& state : ranks_) {
    for (const auto& [number, recorded] : state.open) {
      if (LacksFinishedRank(recorded)) state.suspects.insert(number);
    }
  }
}

std::vector<Recorded> CallChecker::Excuse(int rank) {
  excused_.insert(rank);
  order_.GiveUp();
  std::vector<Recorded> completed;
  for (auto& [key, ledger] : ledgers_) {
    if (!ledger.HasMember(rank)) continue;
    if (!key.empty()) std::ranges::copy(Break(ledger), std::back_inserter(completed));
    std::ranges::copy(Close(ledger, ledger.Drop(rank)), std::back_inserter(completed));
  }
  MarkFinished(rank);
  return completed;
}

std::vector<Recorded> CallChecker::Break(GroupLedger& ledger) {
  ledger.Break();
  for (RankState& state : ranks_) {
    std::erase_if(state.open, [&](const auto& open) {
      return &LedgerOf(open.second) == &ledger && !IsServedBySupervisor(open.second.call->kind);
    });
  }
  return meetings_.Dissolve([&](const Recorded& recorded) {
    return !IsMeeting(recorded.call->kind) && &LedgerOf(recorded) == &ledger;
  });
}

bool CallChecker::WaitsForOthers(int rank) const {
  return IsFinishedOrInACall(rank) || State(rank).stuck;
}

bool CallChecker::AllFinishedOrWaiting() const {
  return std::ranges::all_of(ranks_, [this](const RankState& state) {
    const auto lacks_partner = [&](std::uint64_t call) {
      return LacksPartner(state.last.rank, call);
    };
    const Call* const last = state.last.call.get();
    return state.finished || (state.stuck && !state.stuck->times_out) ||
           std::ranges::any_of(state.needed, lacks_partner) ||
           (last != nullptr &&
            (IsServedBySupervisor(last->kind) || state.connecting.contains(last->number)) &&
            lacks_partner(last->number));
  });
}

bool CallChecker::IsFinishedOrInACall(int rank) const {
  const RankState& state = State(rank);
  return state.finished || !state.open.empty();
}

void CallChecker::SetRest(RankState& state, bool finished, std::optional<Stuck> stuck) {
  ++rest_changes_;
  is_rest_confirmed_ = false;
  if (state.finished || state.stuck) --resting_;
  state.finished = finished;
  state.stuck = std::move(stuck);
  if (state.finished || state.stuck) ++resting_;
}

void CallChecker::Join(int rank, const GroupJoined& joined) {
  if (joined.members.at(static_cast<std::size_t>(joined.member)) != rank)
    throw std::out_of_range("a rank joined a group as a member that another holds");
  // Members that disagree about the size are named by their meeting.
  const auto [entry, is_new] = ledgers_.try_emplace(
      joined.key + "/" + std::to_string(joined.members.size()), joined.members);
  GroupLedger& ledger = entry->second;
  const bool has_become_whole = is_new ? !ledger.HasMember(-1) : ledger.Seat(joined.member, rank);
  if (has_become_whole && !IsKeyOfAWorld(joined.key) && joined.transport != Transport::kNone)
    by_members_[ledger.ranks()].push_back(&ledger);
  for (const int lost : excused_) {
    if (!ledger.HasMember(lost)) continue;
    ledger.Break();
    ledger.Drop(lost);
  }
  State(rank).groups[joined.group] = {
      &ledger, joined.member, joined.key,
      GlooImitatesNccl(rules_, joined.transport) ? &portability_[joined.key] : nullptr};
}

GroupLedger& CallChecker::LedgerOf(const Recorded& recorded) const {
  return *State(recorded.rank).groups.at(recorded.call->group).ledger;
}

std::vector<Recorded> CallChecker::Make(int rank, const Call& call) {
  RankState& state = State(rank);
  state.last = {rank, std::make_shared<const Call>(call), {state.last.before[1], state.last.call}};
  if (IsMeeting(call.kind)) return meetings_.Add(state.last);
  if (call.group == kNoGroup) {
    state.null_group = state.last.call;
    return {};
  }
  constexpr std::int64_t kLarge = 1 << 20;
  has_large_call_ = has_large_call_ || std::ranges::any_of(call.inputs, [](const TensorInfo& t) {
                      return ElementCount(t.shape) > kLarge;
                    });
  state.last.member = state.groups.at(call.group).member;
  state.unsettled[call.number] = state.last;
  if (call.attendance.size > 0) {
    // Only its meeting is answered.
    const Recorded meeting = state.last;
    auto rest = std::make_shared<Call>(call);
    rest->attendance = {};
    state.unsettled[call.number].call = std::move(rest);
    state.connecting.insert(call.number);
    return LedgerOf(meeting).broken() ? std::vector{meeting} : meetings_.Add(meeting);
  }
  return IsAnsweredBySupervisor(call) ? Settle(rank, {call.number, false})
                                      : std::vector<Recorded>();
}

std::vector<Recorded> CallChecker::Settle(int rank, const CallSettled& settled) {
  RankState& state = State(rank);
  auto node = state.unsettled.extract(settled.number);
  state.connecting.erase(settled.number);
  if (settled.refused) state.ever_refused = state.last_refused = settled.number;
  if (node.empty() || settled.refused) return {};
  const GroupLedger& ledger = LedgerOf(node.mapped());
  if (ledger.broken() && !IsServedBySupervisor(node.mapped().call->kind)) return {};
  const Recorded& recorded = state.queued.insert(std::move(node)).position->second;
  // Most of those rules are libtorch's, and the C interface refuses what NCCL does.
  const bool is_raw = recorded.call->group_call != 0;
  PortabilityChecker* const portability = state.groups.at(recorded.call->group).portability;
  if (portability != nullptr && !is_raw) portability->Add(recorded);
  if (portability != nullptr || is_raw) order_.Add(ledger, recorded);
  return recorded.call->is_queued ? std::vector<Recorded>() : Start(rank, settled.number);
}

std::vector<Recorded> CallChecker::Start(int rank, std::uint64_t number) {
  RankState& state = State(rank);
  auto node = state.queued.extract(number);
  if (node.empty()) return {};
  GroupLedger& ledger = LedgerOf(node.mapped());
  if (ledger.broken() && !IsServedBySupervisor(node.mapped().call->kind)) return {};
  const Recorded& recorded = state.open.insert(std::move(node)).position->second;
  std::vector<Recorded> completed =
      Close(ledger, IsMpiTransfer(*recorded.call) ? Post(recorded) : ledger.Add(recorded));
  if (const auto open = state.open.find(number);
      !finished_.empty() && open != state.open.end() && LacksFinishedRank(open->second))
    state.suspects.insert(number);
  return completed;
}

std::vector<Recorded> CallChecker::Close(const GroupLedger& ledger,
                                         std::vector<Recorded> completed) {
  has_mismatch_ = has_mismatch_ || ledger.has_mismatch();
  encounters_.Add(ledger, completed);
  for (const Recorded& recorded : completed) {
    RankState& state = State(recorded.rank);
    state.open.erase(recorded.call->number);
    if (ledger.IsNearWildcard(recorded)) state.near_wildcard[recorded.call->number] = recorded;
    constexpr std::size_t kMostKept = 256;
    if (state.near_wildcard.size() > kMostKept)
      state.near_wildcard.erase(state.near_wildcard.begin());
    for (auto* calls : {&state.needed, &state.given_up, &state.suspects})
      calls->erase(recorded.call->number);
  }
  return completed;
}

bool CallChecker::IsOpen(const Recorded& recorded) const {
  return State(recorded.rank).open.contains(recorded.call->number);
}

// Until the rank relies on the call, it may yet abort it, or wait with a timeout and go on.
bool CallChecker::Hopeless(const Recorded& recorded) const {
  const RankState& state = State(recorded.rank);
  const std::uint64_t number = recorded.call->number;
  return !state.given_up.contains(number) &&
         (state.finished || (state.stuck && !state.stuck->times_out) ||
          state.needed.contains(number) || IsServedBySupervisor(recorded.call->kind)) &&
         LacksFinishedRank(recorded);
}

bool CallChecker::LacksFinishedRank(const Recorded& recorded) const {
  const RankSet needs = LedgerOf(recorded).Needs(recorded);
  const auto gone = [this](int rank) { return finished_.contains(rank); };
  if (recorded.call->kind != CallKind::kRecvAnysource) return std::ranges::any_of(needs, gone);
  return !needs.empty() && std::ranges::all_of(needs, gone);
}

bool CallChecker::ConnectsInVain(const Recorded& recorded) const {
  const Call& call = *recorded.call;
  const GroupLedger& ledger = LedgerOf(recorded);
  return !calls_time_out_ && meetings_.FindOpen(recorded.rank, call.number) != nullptr &&
         std::ranges::any_of(call.of_pair || (call.group_call != 0 && IsPointToPoint(call.kind))
                                 ? ledger.Partners(recorded)
                                 : ledger.ranks(),
                             [this](int rank) { return finished_.contains(rank); });
}

bool CallChecker::Doomed() const {
  if (has_mismatch_ || meetings_.mismatch()) return true;
  return !finished_.empty() && std::ranges::any_of(ranks_, [this](const RankState& state) {
    const auto connects_in_vain = [&](std::uint64_t call) {
      return ConnectsInVain(state.unsettled.at(call));
    };
    if (std::ranges::any_of(state.connecting, connects_in_vain)) return true;
    return std::ranges::any_of(state.suspects, [&](std::uint64_t number) {
      const auto open = state.open.find(number);
      return open != state.open.end() && Hopeless(open->second);
    });
  });
}

const Recorded* CallChecker::Doubtful(const RankState& state, std::uint64_t number) const {
  for (const auto* calls : {&state.open, &state.near_wildcard}) {
    const auto found = calls->find(number);
    if (found != calls->end() && !has_large_call_ &&
        LedgerOf(found->second).IsNearWildcard(found->second))
      return &found->second;
  }
  return nullptr;
}

bool CallChecker::LacksPartner(int rank, std::uint64_t number) const {
  const RankState& state = State(rank);
  const auto open = state.open.find(number);
  if (open == state.open.end()) return meetings_.FindOpen(rank, number) != nullptr;
  const GroupLedger& ledger = LedgerOf(open->second);
  return ledger.has_mismatch() || !ledger.Needs(open->second).empty();
}

std::map<int, int> CallChecker::WaitingSenders(int rank, int group, int tag) const {
  const Membership& membership = State(rank).groups.at(group);
  const auto of_mpi = mailboxes_.find(membership.ledger);
  return of_mpi != mailboxes_.end() ? of_mpi->second.WaitingSenders(membership.member, tag)
                                    : membership.ledger->WaitingSenders(membership.member, tag);
}

bool CallChecker::AtRest() const {
  return IsRestCertain() && std::ranges::none_of(ranks_, [](const RankState& state) {
           return !state.finished && state.stuck && state.stuck->times_out;
         });
}

RankSet CallChecker::TakeRanksToGiveWay() {
  RankSet ranks;
  if (!IsRestCertain() || has_mismatch_) return ranks;
  for (const RankState& state : ranks_) {
    const auto needs_the_gone = [&](const auto& open) { return LacksFinishedRank(open.second); };
    if (!state.finished && state.stuck &&
        std::ranges::any_of(state.stuck->gpu_waits, &GpuWait::may_give_way) &&
        std::ranges::none_of(state.open, needs_the_gone))
      ranks.insert(state.last.rank);
  }
  for (const int rank : ranks) SetRest(State(rank), false, std::nullopt);
  return ranks;
}

CallChecker::Rest CallChecker::rest() const {
  if (!AllFinishedOrStuck() || idle_.size() == ranks_.size()) return Rest::kNone;
  // An idle rank's other threads may still make calls.
  Rest all = idle_.empty() ? Rest::kProven : Rest::kLikely;
  for (const RankState& state : ranks_) {
    if (state.finished || !state.stuck) continue;
    if (state.stuck->awaited.empty() && state.stuck->keys.empty() && state.stuck->gpu_waits.empty())
      return Rest::kNone;
    if (!state.stuck->keys.empty()) all = Rest::kLikely;
    for (const std::uint64_t number : state.stuck->awaited) {
      if (LacksPartner(state.last.rank, number)) continue;
      if (Doubtful(state, number) == nullptr) return Rest::kNone;
      all = Rest::kLikely;
    }
  }
  return all;
}

}  // namespace ranktest::internal
