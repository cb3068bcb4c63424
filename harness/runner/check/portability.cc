#include "harness/runner/check/portability.h"

#include <algorithm>

namespace ranktest::internal {

void PortabilityChecker::Add(const Recorded& recorded) {
  const int member = recorded.member;
  const Call& call = *recorded.call;
  const auto broken = std::ranges::find_if(NcclRules(), [&](const NcclRule& rule) {
    return rule.broken_by != nullptr && rule.broken_by(call, member);
  });
  if (broken != NcclRules().end()) Note(*broken, {recorded});
  if (IsServedBySupervisor(call.kind)) return;
  Progress& progress = progress_[member];
  if (progress.threads.size() < 2) progress.threads.insert(call.thread);
  if (!IsPointToPoint(call.kind) && call.batch == 0) {
    if (progress.collectives++ == 0 || call.kind == CallKind::kBarrier) ++progress.blocking;
  }
  // Nobody knows how NCCL would pair the rest, and the wildcard is reported anyway.
  has_wildcard_ = has_wildcard_ || call.kind == CallKind::kRecvAnysource;
  if (IsPointToPoint(call.kind) && call.peer != member && !has_wildcard_)
    AddTransfer(recorded, member);
}

void PortabilityChecker::Add(int rank, const WorkAsked& asked) {
  const bool of_source = asked.method == WorkAsked::Method::kSourceRank;
  if (!of_source && HasNccl2(asked.call.torch_version)) return;
  Note(NcclRuleNamed(of_source ? "source-rank" : "is-success"),
       {{rank, std::make_shared<const Call>(asked.call), {}}});
}

void PortabilityChecker::Note(const NcclRule& rule, std::vector<Recorded> calls) {
  constexpr std::size_t kMostKept = 64;
  std::vector<Breach>& kept = breaches_[{&rule, calls.front().rank}];
  if (kept.size() < kMostKept) kept.push_back({&rule, std::move(calls)});
}

void PortabilityChecker::Withdraw(int rank, std::uint64_t number) {
  const auto is_it = [&](const Recorded& r) { return r.rank == rank && r.call->number == number; };
  ForgetIf([&](const Breach& breach) { return std::ranges::any_of(breach.calls, is_it); });
}

void PortabilityChecker::ForgetIf(const std::function<bool(const Breach&)>& is_told) {
  for (auto& [key, kept] : breaches_) std::erase_if(kept, is_told);
}

void PortabilityChecker::AddTransfer(const Recorded& recorded, int member) {
  const Call& call = *recorded.call;
  const bool batched = call.batch != 0;
  const Progress& progress = progress_[member];
  const Transfer mine{recorded, batched ? 0 : turns_[{member, call.peer}]++, progress.collectives,
                      progress.blocking};
  // With one stream for all calls, OrderRules finds every hang. On an emulated GPU it comes about.
  const bool one_stream = HasNccl2(call.torch_version) || call.is_queued;
  if (!one_stream && !batched && mine.turn == 0)
    contacts_[{member, call.thread}].push_back({recorded, call.peer});

  const bool sends = call.kind == CallKind::kSend;
  std::deque<Transfer>& queue =
      unpaired_[sends ? Pair(member, call.peer) : Pair(call.peer, member)];
  if (queue.empty() || queue.front().recorded.call->kind == call.kind) {
    queue.push_back(mine);
    return;
  }
  const Transfer theirs = queue.front();
  queue.pop_front();
  const Call& other = *theirs.recorded.call;
  const std::vector<Recorded> pair =
      sends ? std::vector{recorded, theirs.recorded} : std::vector{theirs.recorded, recorded};
  if (one_stream && call.tag == other.tag) return;
  if (call.tag != other.tag) {
    Note(NcclRuleNamed("tags"), pair);
  } else if (batched != (other.batch != 0)) {
    Note(NcclRuleNamed("half-batched"), pair);
  } else if (mine.turn != theirs.turn) {
    Note(NcclRuleNamed("crossing"), pair);
  } else if (batched && mine.collectives != theirs.collectives) {
    Note(NcclRuleNamed("batch-order"), pair);
  } else if (!batched && mine.turn == 0 && mine.blocking != theirs.blocking) {
    Note(NcclRuleNamed("early-contact"), pair);
  }
}

// Plays the first contacts through: two ranks get past theirs when each has come to the other.
std::vector<Recorded> PortabilityChecker::BlockedFirstContacts() const {
  auto queues = contacts_;
  for (bool progress = true; progress;) {
    progress = false;
    std::map<Pair, std::deque<Contact>*> waiting;
    for (auto& [thread, queue] : queues) {
      if (queue.empty()) continue;
      const Pair way{thread.first, queue.front().peer};
      const auto other = waiting.find({way.second, way.first});
      // A peer that never came is a deadlock, or has used a batch: both are reported as such.
      if (other == waiting.end() && turns_.contains({way.second, way.first})) {
        waiting[way] = &queue;
        continue;
      }
      if (other != waiting.end()) other->second->pop_front();
      queue.pop_front();
      progress = true;
    }
  }
  std::vector<Recorded> blocked;
  for (const auto& [thread, queue] : queues) {
    if (!queue.empty()) blocked.push_back(queue.front().recorded);
  }
  return blocked;
}

std::vector<Breach> PortabilityChecker::Breaches() const {
  std::vector<Breach> all;
  // While one thread is held up, another may make the collective.
  const bool threaded =
      std::ranges::any_of(progress_, [](const auto& p) { return p.second.threads.size() > 1; });
  for (const auto& [key, kept] : breaches_) {
    if (threaded && key.first == &NcclRuleNamed("early-contact")) continue;
    if (!kept.empty() && (!has_wildcard_ || key.first->broken_by != nullptr))
      all.push_back(kept.front());
  }
  std::vector<Recorded> blocked = has_wildcard_ ? std::vector<Recorded>() : BlockedFirstContacts();
  if (!blocked.empty()) all.push_back({&NcclRuleNamed("first-contact"), std::move(blocked)});
  return all;
}

}  // namespace ranktest::internal
