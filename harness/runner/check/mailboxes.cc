#include "harness/runner/check/mailboxes.h"

#include <algorithm>

namespace ranktest::internal {
namespace {

bool HasTag(const Recorded& send, int tag) { return tag == kAnyTag || send.call->tag == tag; }

bool Fits(const Recorded& send, const Recorded& receive) {
  return HasTag(send, receive.call->tag) &&
         (receive.call->peer < 0 || receive.call->peer == send.member);
}

}  // namespace

std::vector<Mailboxes::Pair> Mailboxes::Add(const Recorded& recorded) {
  const Call& call = *recorded.call;
  std::vector<Pair> pairs;
  if (call.kind == CallKind::kSend) {
    auto& [sends, receives] = by_member_[call.peer];
    for (auto receive = receives.begin(); receive != receives.end();) {
      if (!Fits(recorded, *receive)) {
        ++receive;
        continue;
      }
      pairs.push_back({recorded, std::move(*receive)});
      receive = receives.erase(receive);
      if (!IsProbe(*pairs.back().receive.call)) return pairs;
    }
    sends.push_back(recorded);
    return pairs;
  }
  auto& [sends, receives] = by_member_[recorded.member];
  const auto send =
      std::ranges::find_if(sends, [&](const Recorded& r) { return Fits(r, recorded); });
  if (send == sends.end()) {
    if (call.mode != TransferMode::kPoll) receives.push_back(recorded);
    return pairs;
  }
  pairs.push_back({*send, recorded});
  if (!IsProbe(call)) sends.erase(send);
  return pairs;
}

bool Mailboxes::Withdraw(const Recorded& recorded) {
  return by_member_[recorded.member].receives.remove_if(
             [&](const Recorded& r) { return r.call == recorded.call; }) > 0;
}

std::map<int, int> Mailboxes::WaitingSenders(int member, int tag) const {
  std::map<int, int> senders;
  const auto mailbox = by_member_.find(member);
  if (mailbox == by_member_.end()) return senders;
  for (const Recorded& send : mailbox->second.sends) {
    if (HasTag(send, tag)) senders[send.member] = send.rank;
  }
  return senders;
}

std::vector<Recorded> Mailboxes::Unreceived() const {
  std::vector<Recorded> sends;
  for (const auto& [member, mailbox] : by_member_)
    sends.insert(sends.end(), mailbox.sends.begin(), mailbox.sends.end());
  return sends;
}

}  // namespace ranktest::internal
