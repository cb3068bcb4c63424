#include "harness/runner/check/group_ledger.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace ranktest::internal {

namespace {

// NCCL ignores tags.
int ChannelOf(const Call& call) {
  return call.is_queued ? static_cast<int>(call.of_pair) : call.tag;
}

}  // namespace

GroupLedger::GroupLedger(std::vector<int> members)
    : members_(std::move(members)),
      has_shared_rank_(ranks().size() + static_cast<std::size_t>(std::ranges::count(members_, -1)) <
                       members_.size()),
      made_(members_.size()) {}

bool GroupLedger::Seat(int member, int rank) {
  if (IsSeated(member)) return false;
  has_shared_rank_ = has_shared_rank_ || HasMember(rank);
  members_.at(static_cast<std::size_t>(member)) = rank;
  return !HasMember(-1);
}

RankSet GroupLedger::ranks() const {
  RankSet ranks(members_.begin(), members_.end());
  ranks.erase(-1);
  return ranks;
}

std::vector<Recorded> GroupLedger::Add(const Recorded& recorded) {
  const Call& call = *recorded.call;
  const int member = recorded.member;
  if (!IsPointToPoint(call.kind)) return AddCollective(recorded, static_cast<std::size_t>(member));
  if (call.kind == CallKind::kSend)
    return AddTransfer(recorded, {call.peer, ChannelOf(call), member});

  const Inbox inbox{member, call.tag};
  if (open_wildcards_.contains(inbox)) tangled_.insert(inbox);
  if (call.kind == CallKind::kRecv)
    return AddTransfer(recorded, {member, ChannelOf(call), call.peer});
  ++open_wildcards_[inbox];
  with_wildcards_.insert(inbox);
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
    if (Compare(round)) {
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
  const auto party = [this](const Recorded& r) {
    return PartyOf(static_cast<std::size_t>(r.member), r.call.get());
  };
  auto disagreement = BlameRanks(CompareTransfer(party(pair[0]), party(pair[1])));
  if (!disagreement) return pair;
  has_mismatch_ = true;
  if (!transfer_mismatch_) transfer_mismatch_ = {std::move(*disagreement), std::move(pair)};
  return {};
}

RankSet GroupLedger::NeededMembers(const Recorded& recorded) const {
  const Call& call = *recorded.call;
  const int member = recorded.member;
  RankSet needed;
  if (call.kind == CallKind::kRecvAnysource) {
    if (HasUnmatchedSend({member, call.tag})) return {};
    for (int other = 0; std::cmp_less(other, members_.size()); ++other) {
      if (other != member || members_.size() == 1) needed.insert(other);
    }
  } else if (IsPointToPoint(call.kind)) {
    const bool wildcard =
        call.kind == CallKind::kSend && open_wildcards_.contains({call.peer, call.tag});
    if (!wildcard && call.peer >= 0 && std::cmp_less(call.peer, members_.size())) {
      needed.insert(call.peer);
    }
  } else {
    const auto mine = static_cast<std::size_t>(member);
    const auto end = rounds_.begin() + static_cast<std::ptrdiff_t>(made_[mine] - forgotten_);
    const auto round =
        std::ranges::lower_bound(rounds_.begin(), end, call.number, {},
                                 [&](const Round& r) { return r.calls[mine].call->number; });
    for (std::size_t i = 0; round != end && i < members_.size(); ++i) {
      if (!round->calls[i].call && !dropped_.contains(i)) needed.insert(static_cast<int>(i));
    }
  }
  return needed;
}

std::map<int, int> GroupLedger::WaitingSenders(int member, int tag) const {
  std::map<int, int> senders;
  if (open_wildcards_.contains({member, tag}) || tangled_.contains({member, tag})) return senders;
  for (const auto& [route, queue] : unmatched_) {
    const auto& [to, own_tag, from] = route;
    if (to == member && own_tag == tag && from != member &&
        queue.front().call->kind == CallKind::kSend)
      senders[from] = queue.front().rank;
  }
  return senders;
}

RankSet GroupLedger::Partners(const Recorded& recorded) const {
  if (recorded.call->kind != CallKind::kRecvAnysource) return RanksOf({recorded.call->peer});
  RankSet others(members_.begin(), members_.end());
  if (others.size() > 1) others.erase(recorded.rank);
  return others;
}

bool GroupLedger::IsNearWildcard(const Recorded& recorded) const {
  const Call& call = *recorded.call;
  return IsPointToPoint(call.kind) &&
         with_wildcards_.contains(
             {call.kind == CallKind::kSend ? call.peer : recorded.member, call.tag});
}

bool GroupLedger::HasUnmatchedSend(const Inbox& inbox) const {
  return std::ranges::any_of(unmatched_, [&](const auto& entry) {
    const auto& [route, queue] = entry;
    return Inbox(std::get<0>(route), std::get<1>(route)) == inbox &&
           queue.front().call->kind == CallKind::kSend;
  });
}

Party GroupLedger::PartyOf(std::size_t member, const Call* call) const {
  if (has_shared_rank_) return {static_cast<int>(member), call, "member"};
  return {members_[member], call};
}

std::optional<Disagreement> GroupLedger::Compare(const Round& round) const {
  std::vector<Party> parties;
  parties.reserve(members_.size());
  for (std::size_t i = 0; i < members_.size(); ++i)
    parties.push_back(PartyOf(i, round.calls[i].call.get()));
  return BlameRanks(CompareCollective(parties));
}

std::optional<Disagreement> GroupLedger::BlameRanks(
    std::optional<Disagreement> disagreement) const {
  if (disagreement && has_shared_rank_) disagreement->odd = RanksOf(disagreement->odd);
  return disagreement;
}

RankSet GroupLedger::RanksOf(const RankSet& members) const {
  RankSet ranks;
  for (const int member : members) ranks.insert(members_.at(static_cast<std::size_t>(member)));
  ranks.erase(-1);
  return ranks;
}

std::optional<Mismatch> GroupLedger::CompareRefused(const std::vector<Recorded>& refused) const {
  const auto made = [this](const Recorded& r) { return made_[static_cast<std::size_t>(r.member)]; };
  const std::size_t index = made(refused.front()) - forgotten_;
  Round round = index < rounds_.size() ? rounds_[index] : Round{std::vector<Recorded>(size())};
  for (const Recorded& recorded : refused) {
    if (made(recorded) == made(refused.front()))
      round.calls[static_cast<std::size_t>(recorded.member)] = recorded;
  }
  auto disagreement = broken_ ? std::nullopt : Compare(round);
  if (!disagreement) return std::nullopt;
  std::erase_if(round.calls, [](const Recorded& r) { return !r.call; });
  return Mismatch{std::move(*disagreement), std::move(round.calls)};
}

std::optional<Mismatch> GroupLedger::FirstMismatch() const {
  for (const Round& round : rounds_) {
    auto disagreement = Compare(round);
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
