#include "harness/check/group_ledger.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace ranktest::internal {

GroupLedger::GroupLedger(std::vector<int> members)
    : members_(std::move(members)), made_(members_.size()) {}

std::vector<Recorded> GroupLedger::Add(const Recorded& recorded) {
  const Call& call = *recorded.call;
  const int member = recorded.member;
  if (!IsPointToPoint(call.kind)) return AddCollective(recorded, static_cast<std::size_t>(member));
  if (call.kind == CallKind::kSend) return AddTransfer(recorded, {call.peer, call.tag, member});

  const Inbox inbox{member, call.tag};
  if (open_wildcards_.contains(inbox)) tangled_.insert(inbox);
  if (call.kind == CallKind::kRecv) return AddTransfer(recorded, {member, call.tag, call.peer});
  ++open_wildcards_[inbox];
  return {};
}

std::vector<Recorded> GroupLedger::Resolve(const Recorded& recorded, int source) {
  const Inbox inbox{recorded.member, recorded.call->tag};
  if (--open_wildcards_[inbox] <= 0) open_wildcards_.erase(inbox);
  std::vector<Recorded> completed = AddTransfer(recorded, {inbox.first, inbox.second, source});
  // Its message has come, even if word of the send has not.
  if (completed.empty() && !has_mismatch_) completed.push_back(recorded);
  return completed;
}

std::vector<Recorded> GroupLedger::AddCollective(const Recorded& recorded, std::size_t member) {
  const std::size_t index = made_[member]++ - forgotten_;
  if (index == rounds_.size())
    rounds_.push_back({std::vector<Recorded>(members_.size()), 0, member});
  Round& round = rounds_[index];
  round.calls[member] = recorded;
  if (!SameSignature(*round.calls[round.first].call, *recorded.call)) has_mismatch_ = true;
  ++round.arrived;
  // Rounds fill in order, so a full one that is not the first stands behind a mismatch.
  return index == 0 ? CloseFullRounds() : std::vector<Recorded>();
}

std::vector<Recorded> GroupLedger::Drop(int rank) {
  for (std::size_t member = 0; member < members_.size(); ++member) {
    if (members_[member] == rank) dropped_.insert(member);
  }
  return CloseFullRounds();
}

std::vector<Recorded> GroupLedger::CloseFullRounds() {
  std::vector<Recorded> completed;
  for (; !rounds_.empty(); rounds_.pop_front(), ++forgotten_) {
    const Round& round = rounds_.front();
    const auto excused =
        std::ranges::count_if(dropped_, [&](std::size_t m) { return !round.calls[m].call; });
    if (round.arrived + static_cast<std::size_t>(excused) < members_.size()) break;
    if (CompareCollective(Parties(round))) {
      has_mismatch_ = true;
      break;
    }
    std::ranges::copy_if(round.calls, std::back_inserter(completed),
                         [](const Recorded& r) { return r.call != nullptr; });
  }
  return completed;
}

std::vector<Recorded> GroupLedger::AddTransfer(const Recorded& recorded, const Route& route) {
  const auto is_send = [](const Recorded& r) { return r.call->kind == CallKind::kSend; };
  std::deque<Recorded>& queue = unmatched_[route];
  if (queue.empty() || is_send(queue.front()) == is_send(recorded)) {
    queue.push_back(recorded);
    return {};
  }
  std::vector<Recorded> pair{queue.front(), recorded};
  if (is_send(recorded)) std::swap(pair[0], pair[1]);
  queue.pop_front();
  if (queue.empty()) unmatched_.erase(route);

  if (tangled_.contains({std::get<0>(route), std::get<1>(route)})) return pair;
  auto disagreement =
      CompareTransfer({pair[0].rank, pair[0].call.get()}, {pair[1].rank, pair[1].call.get()});
  if (!disagreement) return pair;
  has_mismatch_ = true;
  if (!transfer_mismatch_) transfer_mismatch_ = {std::move(*disagreement), std::move(pair)};
  return {};
}

RankSet GroupLedger::Needs(const Recorded& recorded) const {
  const Call& call = *recorded.call;
  const int member = recorded.member;
  RankSet needed;
  if (call.kind == CallKind::kRecvAnysource) {
    if (HasUnmatchedSend({member, call.tag})) return {};
    for (int other = 0; const int rank : members_) {
      if (other++ != member || members_.size() == 1) needed.insert(rank);
    }
  } else if (IsPointToPoint(call.kind)) {
    const bool wildcard =
        call.kind == CallKind::kSend && open_wildcards_.contains({call.peer, call.tag});
    if (!wildcard && call.peer >= 0 && std::cmp_less(call.peer, members_.size())) {
      needed.insert(members_[static_cast<std::size_t>(call.peer)]);
    }
  } else {
    const auto mine = static_cast<std::size_t>(member);
    const auto end = rounds_.begin() + static_cast<std::ptrdiff_t>(made_[mine] - forgotten_);
    const auto round =
        std::ranges::lower_bound(rounds_.begin(), end, call.number, {},
                                 [&](const Round& r) { return r.calls[mine].call->number; });
    for (std::size_t i = 0; round != end && i < members_.size(); ++i) {
      if (!round->calls[i].call && !dropped_.contains(i)) needed.insert(members_[i]);
    }
  }
  return needed;
}

bool GroupLedger::HasUnmatchedSend(const Inbox& inbox) const {
  return std::ranges::any_of(unmatched_, [&](const auto& entry) {
    const auto& [route, queue] = entry;
    return Inbox(std::get<0>(route), std::get<1>(route)) == inbox &&
           queue.front().call->kind == CallKind::kSend;
  });
}

std::vector<Party> GroupLedger::Parties(const Round& round) const {
  std::vector<Party> parties;
  parties.reserve(members_.size());
  for (std::size_t i = 0; i < members_.size(); ++i) {
    parties.push_back({members_[i], round.calls[i].call.get()});
  }
  return parties;
}

std::optional<Mismatch> GroupLedger::FirstMismatch() const {
  for (const Round& round : rounds_) {
    auto disagreement = CompareCollective(Parties(round));
    if (!disagreement) continue;
    Mismatch mismatch{std::move(*disagreement), round.calls};
    std::erase_if(mismatch.calls, [](const Recorded& r) { return !r.call; });
    const auto first_number = [](const Mismatch& m) { return m.calls.front().call->number; };
    if (!transfer_mismatch_ || first_number(mismatch) < first_number(*transfer_mismatch_))
      return mismatch;
    break;
  }
  return transfer_mismatch_;
}

}  // namespace ranktest::internal
