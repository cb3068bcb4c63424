#include "harness/runner/check/meetings.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace ranktest::internal {

std::vector<Recorded> Meetings::Add(const Recorded& recorded) {
  const Attendance& own = recorded.call->attendance;
  if (over_.contains(own.key)) {
    Refuse(recorded, recorded,
           NameRanks({recorded.rank}) +
               " passes a unique id that has made a communicator already. Each needs its own.");
    return {};
  }
  Members& members = open_[own.key];
  if (!members.empty()) {
    const Recorded& first = members.begin()->second;
    if (const int size = first.call->attendance.size; size != own.size) {
      Refuse(first, recorded,
             "the group has " + Count(static_cast<std::uint64_t>(size), "member") + " on " +
                 NameRanks({first.rank}) + ", and " + std::to_string(own.size) + " on " +
                 NameRanks({recorded.rank}) + ".");
      return {};
    }
  }
  if (const auto [taken, is_new] = members.try_emplace(own.member, recorded); !is_new) {
    Refuse(taken->second, recorded,
           "member " + std::to_string(own.member) + " joins twice, on " +
               NameRanks({taken->second.rank, recorded.rank}) + ".");
    return {};
  }
  if (std::cmp_less(members.size(), own.size)) return {};
  const auto all = std::views::values(members);
  std::vector<Recorded> calls(all.begin(), all.end());
  over_.insert(own.key);
  open_.erase(own.key);
  return calls;
}

std::vector<Recorded> Meetings::Dissolve(const std::function<bool(const Recorded&)>& is_in_vain) {
  std::vector<Recorded> calls;
  std::erase_if(open_, [&](const auto& meeting) {
    if (!is_in_vain(meeting.second.begin()->second)) return false;
    std::ranges::copy(std::views::values(meeting.second), std::back_inserter(calls));
    return true;
  });
  return calls;
}

const Recorded* Meetings::FindWaiting(const std::string& key, int member) const {
  const auto meeting = open_.find(key);
  return meeting != open_.end() && meeting->second.contains(member) ? &meeting->second.at(member)
                                                                    : nullptr;
}

void Meetings::Refuse(const Recorded& first, const Recorded& second, const std::string& text) {
  refused_.push_back(second);
  if (mismatch_) return;
  mismatch_ = {
      {{first.rank, second.rank}, "in " + std::string(CallName(second.call->kind)) + ", " + text},
      {first}};
  if (first.call != second.call) mismatch_->calls.push_back(second);
}

const Recorded* Meetings::FindOpen(int rank, std::uint64_t number) const {
  const auto is_it = [&](const Recorded& r) { return r.rank == rank && r.call->number == number; };
  for (const auto& [key, members] : open_) {
    for (const auto& [member, recorded] : members) {
      if (is_it(recorded)) return &recorded;
    }
  }
  const auto refused = std::ranges::find_if(refused_, is_it);
  return refused == refused_.end() ? nullptr : &*refused;
}

std::string Meetings::Explain(const Recorded& recorded) const {
  const Call& call = *recorded.call;
  const Members& members = open_.at(call.attendance.key);
  RankSet waiting;
  RankSet missing;
  for (int member = 0; member < call.attendance.size; ++member) {
    const auto found = members.find(member);
    found == members.end() ? missing.insert(member) : waiting.insert(found->second.rank);
  }
  std::string text = RanksDo(waiting, "waits", "wait") + " in " + std::string(CallName(call.kind)) +
                     " for " + NameRanks(missing, "member") + " of " +
                     std::to_string(call.attendance.size) + ".\n";
  const auto is_elsewhere = [&](const auto& other) {
    const auto found = other.second.find(*missing.begin());
    return found != other.second.end() && found->second.call->kind == call.kind &&
           found->second.call->attendance.size == call.attendance.size;
  };
  if (const auto other = std::ranges::find_if(open_, is_elsewhere);
      other != open_.end() && call.kind == CallKind::kCommInit) {
    text += "On " + NameRanks({other->second.at(*missing.begin()).rank}) + ", " +
            NameRanks({*missing.begin()}, "member") + " waits with another unique id.\n";
  }
  if (call.kind == CallKind::kProcessGroupNccl)
    return text + "Every member must construct it, on the same store.";
  if (call.kind == CallKind::kWindowRegister)
    text += "NCCL waits there wherever it has symmetric memory. ";
  if (call.kind == CallKind::kEagerConnect)
    return text + "Every member must connect, or make its first call.";
  if (call.kind == CallKind::kCommSplit && call.attendance.numbers.empty()) {
    return text +
           "With split_from, a group's first call splits that parent. Its members that are in no "
           "part must call "
           "performNocolorSplit().";
  }
  return text + "Every member must call it" +
         (call.kind == CallKind::kCommInit ? ", with the same unique id" : "") +
         ". A thread that does so for several needs ncclGroupStart() and ncclGroupEnd().";
}

}  // namespace ranktest::internal
