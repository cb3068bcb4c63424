// The part of CallChecker that decides MPI's sends and receives. Their bytes go from rank to rank,
// but which receive gets which is settled here, so that a wildcard leaves nothing in doubt.
//
// A send is buffered only once no rank can go on otherwise. If its message is then received, the
// program has counted on that. If not, the deadlock was a real one.

#include <algorithm>

#include "harness/runner/check/call_checker.h"

namespace ranktest::internal {
namespace {

Finding AsNeedForBuffers(Finding deadlock) {
  deadlock.cause = Cause::kPortability;
  deadlock.absence = false;
  deadlock.ranks.clear();
  for (const RankCalls& calls : deadlock.table) {
    if (calls.state.empty() && calls.rows.back().call.mode == TransferMode::kMayBuffer)
      deadlock.ranks.insert(calls.rank);
  }
  deadlock.text = "the ranks go on only if MPI buffers the marked send" +
                  (deadlock.ranks.empty() ? "" : " of " + NameRanks(deadlock.ranks)) +
                  ", which it does for small messages alone.\nWithout that, " + deadlock.text +
                  "\nUse MPI_Sendrecv, or post the receives first with MPI_Irecv.";
  return deadlock;
}

}  // namespace

std::vector<Recorded> CallChecker::Post(const Recorded& recorded) {
  std::vector<Recorded> completed;
  for (auto& [send, receive] : mailboxes_[&LedgerOf(recorded)].Add(recorded)) {
    receive.envelope = {send.member, send.call->tag, send.call->number, send.call->bytes};
    completed.push_back(receive);
    if (IsProbe(*receive.call)) continue;
    OnReceived(send, receive);
    if (IsOpen(send)) completed.push_back(send);
  }
  const TransferMode mode = recorded.call->mode;
  // The proof of rest takes time, so each line is held to it only once.
  const bool ends_alone = mode == TransferMode::kBuffered || mode == TransferMode::kPoll ||
                          (mode == TransferMode::kMayBuffer &&
                           buffered_places_.contains(encounters_.PlaceOf(recorded)));
  if (ends_alone && std::ranges::count(completed, recorded.call, &Recorded::call) == 0)
    completed.push_back(recorded);
  return completed;
}

void CallChecker::OnReceived(const Recorded& send, const Recorded& receive) {
  if (const auto avoided = avoided_.extract({send.rank, send.call->number});
      avoided && avoided.mapped().use_count() == 1)
    findings_.push_back(AsNeedForBuffers(*avoided.mapped()));
  auto misfit = CompareMessage({send.rank, send.call.get()}, {receive.rank, receive.call.get()});
  if (misfit &&
      misfit_places_.emplace(encounters_.PlaceOf(send), encounters_.PlaceOf(receive)).second)
    findings_.push_back(AsFinding({std::move(*misfit), {send, receive}}));
}

std::vector<Recorded> CallChecker::BufferSends() {
  std::vector<Recorded> sends;
  if (mailboxes_.empty() || has_mismatch_ || !AtRest()) return sends;
  for (const RankState& state : ranks_) {
    for (const std::uint64_t number : state.stuck.value_or(Stuck()).awaited) {
      const auto open = state.open.find(number);
      if (open != state.open.end() && open->second.call->mode == TransferMode::kMayBuffer)
        sends.push_back(open->second);
    }
  }
  if (sends.empty()) return sends;
  const auto deadlock = std::make_shared<const Finding>(FindDeadlock(true).value_or(Finding()));
  for (const Recorded& send : sends) {
    avoided_[{send.rank, send.call->number}] = deadlock;
    buffered_places_.insert(encounters_.PlaceOf(send));
    SetRest(State(send.rank), State(send.rank).finished, std::nullopt);
    Close(LedgerOf(send), {send});
  }
  return sends;
}

std::optional<Finding> CallChecker::FindUnreceived(bool is_deadlocked) const {
  std::optional<Recorded> first;
  for (const auto& [ledger, mailboxes] : mailboxes_) {
    for (const Recorded& send :
         ledger->broken() ? std::vector<Recorded>() : mailboxes.Unreceived()) {
      if (!std::ranges::includes(finished_, ledger->Partners(send))) continue;
      if (!first ||
          std::pair(send.rank, send.call->number) < std::pair(first->rank, first->call->number))
        first = send;
    }
  }
  if (!first) {
    if (!is_deadlocked || avoided_.empty()) return std::nullopt;
    return *avoided_.begin()->second;
  }
  Finding finding;
  finding.cause = Cause::kMisuse;
  finding.absence = true;
  finding.ranks = {first->rank};
  finding.text =
      NameRanks(LedgerOf(*first).Partners(*first)) + " has never received the message of " +
      NameRanks(finding.ranks) + " from call " + std::to_string(first->call->number) +
      ".\nCheck its destination and its tag. A large message would make the sender hang.";
  finding.table = {Column(*first, "")};
  return finding;
}

}  // namespace ranktest::internal
