// The part of CallChecker that turns its state into findings.

#include <algorithm>
#include <utility>

#include "harness/runner/check/call_checker.h"
#include "harness/runner/check/deadlock.h"
#include "harness/runner/check/nccl_waits.h"

namespace ranktest::internal {
namespace {

// For a rank that waits for no call.
const char* Doing(bool has_finished, const Stuck* stuck) {
  if (stuck != nullptr && !stuck->keys.empty()) return "waits for the store";
  if (stuck != nullptr && !stuck->gpu_waits.empty()) return "waits for its GPU";
  return has_finished ? "finished" : "running";
}

// Where a rank holds several members, a deadlock is also told in terms of those.
std::string WithMembers(const std::string& among_ranks, const std::string& among_members,
                        const std::vector<Wait>& waits) {
  if (among_members.empty()) return among_ranks;
  const bool on_one_rank = waits.size() == 1 && waits[0].needs == RankSet{waits[0].rank};
  return on_one_rank ? among_members : among_ranks + "\nThat is, " + among_members;
}

}  // namespace

std::optional<Finding> CallChecker::Diagnose() {
  const bool at_rest = AtRest();
  std::optional<Recorded> unmet;
  for (RankState& state : ranks_) {
    if (auto own = SettleAll(state); !unmet && at_rest) unmet = std::move(own);
  }
  if (auto mismatch = FindMismatch()) return mismatch;
  if (unmet) return AsUnmetConnection(*unmet);
  std::optional<Finding> deadlock = FindDeadlock(at_rest);
  if (auto unreceived = FindUnreceived(deadlock.has_value())) return unreceived;
  if (deadlock) return deadlock;
  return FindHangOnNccl(Cause::kDeadlock);
}

std::optional<Recorded> CallChecker::SettleAll(RankState& state) {
  std::optional<Recorded> unmet;
  while (!state.unsettled.empty()) {
    const Recorded recorded = state.unsettled.begin()->second;
    const std::uint64_t number = recorded.call->number;
    const bool waits = meetings_.FindOpen(recorded.rank, number) != nullptr;
    // It must not overtake those.
    const bool is_behind =
        std::ranges::any_of(state.queued,
                            [&](const auto& queued) {
                              return queued.second.call->group == recorded.call->group &&
                                     !queued.second.call->of_pair;
                            }) &&
        !recorded.call->of_pair;
    Settle(recorded.rank, {number, false});
    if (!waits) continue;
    if (!calls_time_out_) state.needed.insert(number);
    if (recorded.call->group_call != 0) {
      Start(recorded.rank, number);
    } else if (is_behind || !Start(recorded.rank, number).empty()) {
      unmet = recorded;
    }
  }
  return unmet;
}

Finding CallChecker::AsUnmetConnection(const Recorded& recorded) const {
  Finding finding;
  finding.cause = Cause::kDeadlock;
  finding.absence = true;
  finding.ranks = {recorded.rank};
  finding.text =
      NameRanks(finding.ranks) + " uses this group on another GPU than before, in call " +
      std::to_string(recorded.call->number) +
      ".\nlibtorch then makes a new communicator, and waits for all members to do the same. "
      "Give a group tensors of one GPU on each rank, and give barrier() its device_ids.";
  for (const RankState& state : ranks_)
    finding.table.push_back(Column(state.last.rank == recorded.rank ? recorded : state.last,
                                   state.finished ? "finished" : ""));
  return finding;
}

std::optional<Finding> CallChecker::FindHangOnNccl(Cause cause) const {
  const auto hang = order_.FindHang();
  if (!hang || hang->cause != cause || has_mismatch_) return std::nullopt;
  Finding finding;
  finding.cause = cause;
  finding.text = hang->text;
  for (const Recorded& recorded : hang->calls) {
    finding.ranks.insert(recorded.rank);
    finding.table.push_back(Column(recorded, ""));
  }
  return finding;
}

std::optional<Finding> CallChecker::FindMismatch() const {
  // Of two mismatches, the first is the one that a rank in both met first.
  const auto earlier = [](const Mismatch& a, const Mismatch& b) {
    for (const Recorded& mine : a.calls) {
      const auto theirs = std::ranges::find(b.calls, mine.rank, &Recorded::rank);
      if (theirs != b.calls.end()) return mine.call->number < theirs->call->number;
    }
    return false;
  };
  std::vector<Mismatch> mismatches;
  for (const auto& [key, ledger] : ledgers_) {
    if (auto mismatch = ledger.FirstMismatch()) mismatches.push_back(std::move(*mismatch));
  }
  if (const auto& mismatch = meetings_.mismatch()) mismatches.push_back(*mismatch);
  if (mismatches.empty()) return std::nullopt;
  return AsFinding(std::move(*std::ranges::min_element(mismatches, earlier)));
}

std::optional<Finding> CallChecker::FindRefusedMismatch() const {
  std::map<const GroupLedger*, std::vector<Recorded>> refused;
  for (const RankState& state : ranks_) {
    const Call* const call = state.last.call.get();
    if (call != nullptr && call->number == state.ever_refused && !IsPointToPoint(call->kind))
      refused[&LedgerOf(state.last)].push_back(state.last);
  }
  for (const auto& [ledger, calls] : refused) {
    if (auto mismatch = has_mismatch_ ? std::nullopt : ledger->CompareRefused(calls)) {
      Finding finding = AsFinding(std::move(*mismatch));
      finding.refused = true;
      return finding;
    }
  }
  return std::nullopt;
}

Finding CallChecker::AsFinding(Mismatch mismatch) const {
  Finding finding;
  finding.cause = Cause::kMismatch;
  finding.ranks = mismatch.disagreement.odd;
  finding.text = mismatch.disagreement.text;
  const auto follows_other_thread = [](const Recorded& r) {
    return r.before[1] && r.before[1]->group == r.call->group &&
           r.before[1]->thread != r.call->thread;
  };
  if (!IsMeeting(mismatch.calls.front().call->kind) &&
      std::ranges::any_of(mismatch.calls, follows_other_thread)) {
    finding.text +=
        "\nSeveral threads, or callbacks of futures, make calls on this group, so their order may "
        "differ between ranks. Give each a group of its own.";
  }
  std::ranges::sort(mismatch.calls, {},
                    [](const Recorded& r) { return std::pair(r.rank, r.member); });
  for (const Recorded& recorded : mismatch.calls) {
    finding.table.push_back(Column(recorded, ""));
    finding.failures_before[recorded.rank] = recorded.call->failures_before;
  }
  return finding;
}

const Recorded* CallChecker::UnmetMeeting(const RankState& state) const {
  for (const std::uint64_t number : state.stuck.value_or(Stuck()).awaited) {
    const Recorded* open = meetings_.FindOpen(state.last.rank, number);
    if (open != nullptr && !IsMeeting(open->call->kind)) {
      // A partner of a first call may not even have constructed its group.
      const Membership& own = state.groups.at(open->call->group);
      const bool lacks_one =
          open->call->of_pair ? !own.ledger->IsSeated(open->call->peer) : own.ledger->HasMember(-1);
      open = lacks_one ? meetings_.FindWaiting(own.key, own.member) : nullptr;
    }
    if (open != nullptr) return open;
  }
  return nullptr;
}

const Recorded* CallChecker::InVain(const RankState& state, bool at_rest) const {
  auto open =
      std::ranges::find_if(state.open, [this](const auto& o) { return Hopeless(o.second); });
  if (open != state.open.end()) return &open->second;
  if (!at_rest || state.finished || !state.stuck || state.stuck->awaited.empty()) return nullptr;
  const std::uint64_t first = std::ranges::min(state.stuck->awaited);
  open = state.open.find(first);
  return open != state.open.end() ? &open->second : Doubtful(state, first);
}

RankSet CallChecker::NeededBy(const Recorded& recorded) const {
  const GroupLedger& ledger = LedgerOf(recorded);
  RankSet needs = IsOpen(recorded) ? ledger.Needs(recorded) : RankSet();
  if (IsBehindWildcard(recorded)) needs = ledger.Partners(recorded);
  // A wildcard waits for those that could still send.
  const auto is_gone = [this](int rank) { return finished_.contains(rank); };
  if (!std::ranges::all_of(needs, is_gone) && !(IsOpen(recorded) && Hopeless(recorded)))
    std::erase_if(needs, is_gone);
  return needs;
}

bool CallChecker::IsBehindWildcard(const Recorded& recorded) const {
  const GroupLedger& ledger = LedgerOf(recorded);
  return (!IsOpen(recorded) || ledger.Needs(recorded).empty()) && ledger.IsNearWildcard(recorded);
}

std::optional<Finding> CallChecker::FindDeadlock(bool at_rest) const {
  Finding finding;
  finding.cause = Cause::kDeadlock;
  finding.absence = true;
  RankSet meeting;
  std::vector<Wait> waits;
  std::vector<const Recorded*> calls;
  std::string among_members;
  std::string of_wildcard;
  for (const RankState& state : ranks_) {
    if (const Recorded* const unmet = at_rest ? UnmetMeeting(state) : nullptr) {
      if (meeting.empty()) finding.text = meetings_.Explain(*unmet);
      if (unmet->call->kind == CallKind::kWindowRegister) finding.cause = Cause::kPortability;
      meeting.insert(unmet->rank);
      finding.table.push_back(Column(*unmet, ""));
      continue;
    }
    finding.ranks.insert(state.last.rank);
    const Recorded* const in_vain = InVain(state, at_rest);
    const Stuck* const stuck = at_rest && !state.finished && state.stuck ? &*state.stuck : nullptr;
    if (stuck != nullptr && !stuck->keys.empty())
      finding.keys[state.last.rank] = stuck->keys.front();
    if (in_vain == nullptr) {
      finding.table.push_back(Column(state.last, Doing(state.finished, stuck)));
      continue;
    }
    const Recorded& recorded = *calls.emplace_back(in_vain);
    if (IsBehindWildcard(recorded)) {
      of_wildcard =
          "\nA recvAnysource has taken another message than the program counts on. It takes "
          "whichever comes first.";
    }
    waits.push_back({recorded.rank, recorded.call->number, NeededBy(recorded)});
    if (const GroupLedger& ledger = LedgerOf(recorded);
        ledger.has_shared_rank() && among_members.empty()) {
      among_members = "in a group, member " + std::to_string(recorded.member) + " waits for " +
                      NameRanks(ledger.NeededMembers(recorded), "member") + ".";
    }
    finding.table.push_back(Column(recorded, ""));
  }
  if (!meeting.empty()) {
    // Any of the others might have brought the missing members.
    if (finding.ranks.empty()) finding.ranks = meeting;
    return finding;
  }
  RankSet gone = finished_;
  gone.insert(idle_.begin(), idle_.end());
  Deadlock deadlock = waits.empty() && finding.keys.empty()
                          ? Deadlock()
                          : ExplainDeadlock(waits, finding.keys, gone);
  finding.ranks = std::move(deadlock.culprits);
  finding.text = WithMembers(deadlock.text, among_members, waits) + of_wildcard;
  ExplainQueues(calls, at_rest, finding);
  return finding.text.empty() ? std::nullopt : std::optional(std::move(finding));
}

void CallChecker::ExplainQueues(const std::vector<const Recorded*>& in_vain, bool at_rest,
                                Finding& finding) const {
  RankSet at_host_functions;
  RankSet at_launches;
  for (const RankState& state : ranks_) {
    if (!at_rest || state.finished || !state.stuck || state.stuck->gpu_waits.empty()) continue;
    GpuWait& wait = finding.gpu_waits[state.last.rank] = state.stuck->gpu_waits.front();
    if (wait.waiting_launch) at_launches.insert(state.last.rank);
    // One that stands behind a call is not to blame.
    if (!state.open.empty()) wait.host_function = kNoHostFunction;
    if (wait.host_function != kNoHostFunction) at_host_functions.insert(state.last.rank);
  }
  if (!at_launches.empty()) {
    finding.ranks = at_launches;
    finding.text = "on " + NameRanks(at_launches) +
                   ", a kernel polls memory that nothing will write, since all other work has "
                   "ended or waits too." +
                   (finding.text.empty() ? "" : "\nMeanwhile " + finding.text);
    return;
  }
  if (!at_host_functions.empty()) {
    finding.ranks = at_host_functions;
    finding.text =
        "on " + NameRanks(at_host_functions) +
        ", a host function cannot end, since all threads wait. It must not need a lock or "
        "a signal of a thread that waits for its stream." +
        (finding.text.empty() ? "" : "\nMeanwhile " + finding.text);
    return;
  }
  const auto is_partner_queued = [this](const Recorded* recorded) {
    return std::ranges::any_of(NeededBy(*recorded), [&](int rank) {
      return std::ranges::any_of(State(rank).queued, [&](const auto& queued) {
        return &LedgerOf(queued.second) == &LedgerOf(*recorded);
      });
    });
  };
  const auto connects = [this](const Recorded* r) {
    return meetings_.FindOpen(r->rank, r->call->number) != nullptr;
  };
  if (std::ranges::any_of(in_vain, is_partner_queued) && std::ranges::none_of(in_vain, connects)) {
    finding.text +=
        "\nA call that is waited for has been made, but it stands in a queue behind a marked "
        "one.\n" +
        AdviseOnOrder(*in_vain.front()->call);
    return;
  }
  std::vector<CallInVain> calls;
  calls.reserve(in_vain.size());
  for (const Recorded* recorded : in_vain)
    calls.push_back({recorded, connects(recorded), LedgerOf(*recorded).has_shared_rank(),
                     LacksFinishedRank(*recorded)});
  ExplainNcclWaits(calls, finding);
}

std::optional<Finding> CallChecker::SuspectCycle() const {
  std::map<int, const Recorded*> blocked;
  for (const RankState& state : ranks_) {
    if (idle_.contains(state.last.rank)) continue;
    const auto first =
        state.needed.empty() ? state.open.end() : state.open.find(*state.needed.begin());
    const bool in_barrier =
        state.last.call && IsServedBySupervisor(state.last.call->kind) && IsOpen(state.last);
    if (first != state.open.end() && !state.given_up.contains(first->first)) {
      blocked[state.last.rank] = &first->second;
    } else if (in_barrier) {
      blocked[state.last.rank] = &state.last;
    }
  }
  const auto is_out = [&](int rank) { return !blocked.contains(rank); };
  const auto may_go_on = [&](const auto& entry) {
    const RankSet needs = LedgerOf(*entry.second).Needs(*entry.second);
    return std::ranges::all_of(needs, is_out) ||
           (entry.second->call->kind == CallKind::kRecvAnysource &&
            std::ranges::any_of(
                needs, [&](int rank) { return is_out(rank) && !finished_.contains(rank); }));
  };
  while (std::erase_if(blocked, may_go_on) > 0) {
  }
  if (blocked.empty()) return std::nullopt;

  Finding finding;
  finding.cause = Cause::kDeadlock;
  std::vector<Wait> waits;
  for (const auto& [rank, recorded] : blocked) {
    RankSet needs = LedgerOf(*recorded).Needs(*recorded);
    std::erase_if(needs, is_out);
    waits.push_back({rank, recorded->call->number, std::move(needs)});
    finding.table.push_back(Column(*recorded, ""));
  }
  Deadlock deadlock = ExplainDeadlock(waits, {}, {});
  finding.ranks = std::move(deadlock.culprits);
  finding.text = std::move(deadlock.text);
  return finding;
}

std::vector<Finding> CallChecker::PortabilityFindings() const {
  // For each rule, each rank's first call that breaks it.
  std::map<const NcclRule*, std::map<int, Recorded>> first;
  for (const auto& [key, portability] : portability_) {
    for (const Breach& breach : portability.Breaches()) {
      // It has not worked on Gloo either.
      if (std::ranges::any_of(breach.calls, [this](const Recorded& r) { return IsOpen(r); }))
        continue;
      for (const Recorded& recorded : breach.calls) {
        Recorded& kept = first[breach.rule].try_emplace(recorded.rank, recorded).first->second;
        if (recorded.call->number < kept.call->number) kept = recorded;
      }
    }
  }
  std::vector<Finding> findings;
  for (const auto& [rule, calls] : first) {
    Finding& finding = findings.emplace_back();
    finding.cause = Cause::kPortability;
    for (const auto& [rank, recorded] : calls) {
      finding.ranks.insert(rank);
      finding.table.push_back(Column(recorded, ""));
    }
    finding.text =
        "the marked call of " + NameRanks(finding.ranks) +
        (calls.begin()->second.call->is_queued ? " would not work on NCCL.\n"
                                               : " works on Gloo, and would not on NCCL.\n") +
        std::string(rule->rule) + "\n" + std::string(rule->way_out) +
        " If the test is for Gloo alone, say Backends(\"gloo\").";
  }
  if (auto hang = rules_ == Rules::kNccl ? FindHangOnNccl(Cause::kPortability) : std::nullopt)
    findings.push_back(std::move(*hang));
  return findings;
}

void CallChecker::ForgetBreaches() {
  for (auto& [key, portability] : portability_) {
    portability.ForgetIf([this](const Breach& breach) {
      return std::ranges::none_of(breach.calls, [this](const Recorded& r) { return IsOpen(r); });
    });
  }
}

std::vector<RankCalls> CallChecker::Table(
    const std::map<int, std::vector<std::uint64_t>>& awaited) const {
  if (std::ranges::none_of(ranks_, [](const RankState& s) { return s.last.call != nullptr; }))
    return {};
  std::vector<RankCalls> table;
  for (const RankState& state : ranks_) {
    const auto waiting = awaited.find(state.last.rank);
    if (waiting == awaited.end() || waiting->second.empty()) {
      table.push_back(Column(state.last, state.finished ? "finished" : "in no call"));
      continue;
    }
    const auto open = state.open.find(std::ranges::min(waiting->second));
    table.push_back(Column(open != state.open.end() ? open->second : state.last, ""));
  }
  return table;
}

RankCalls CallChecker::Column(const Recorded& recorded, const std::string& state) const {
  const auto& groups = State(recorded.rank).groups;
  RankCalls column{recorded.rank, {}, state};
  // A rank's earlier calls are mostly those of its other members.
  const auto own = recorded.call ? groups.find(recorded.call->group) : groups.end();
  const bool alone = own != groups.end() && own->second.ledger->has_shared_rank();
  for (const auto& call :
       {state.empty() ? recorded.before[0] : nullptr, recorded.before[1], recorded.call}) {
    if (!call || (alone && call != recorded.call)) continue;
    const auto group = groups.find(call->group);
    RankCalls::Row& row = column.rows.emplace_back(RankCalls::Row{*call, ""});
    if (group == groups.end()) continue;
    const auto& [ledger, member, key, portability] = group->second;
    if (key.empty() || IsKeyOfAWorld(key)) continue;
    row.group = "{" + RankRanges(ledger->ranks()) + "}";
    if (ledger->has_shared_rank()) row.group += " as member " + std::to_string(member);
    const auto twins = by_members_.find(ledger->ranks());
    if (twins != by_members_.end() && twins->second.size() > 1 && !ledger->HasMember(-1))
      row.twin =
          1 + static_cast<int>(std::ranges::find(twins->second, ledger) - twins->second.begin());
  }
  return column;
}

}  // namespace ranktest::internal
