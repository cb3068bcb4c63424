#include "harness/emulator/collectives/communicator.h"

#include <algorithm>
#include <utility>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

using MessageKind = Message::Kind;

constexpr int kHub = 0;

std::string LossOf(int rank) { return "Connection closed: " + NameRanks({rank}) + " has died"; }

}  // namespace

bool Communicator::IsLost(int member) const {
  return network_.IsLost(seat_.ranks.at(static_cast<std::size_t>(member)));
}

void Communicator::Send(int to, Message message) {
  message.head.communicator = seat_.communicator;
  message.head.from = seat_.member;
  message.head.to = to;
  const int rank = seat_.ranks.at(static_cast<std::size_t>(to));
  if (rank >= 0) network_.Send(rank, std::move(message));
}

void Communicator::End(Group& group, const std::string& error) {
  if (group.done && (!error.empty() || --group.left == 0)) std::exchange(group.done, {})(error);
}

void Communicator::Start(const std::vector<Transfer>& transfers, bool of_pair, Done done) {
  const auto group = std::make_shared<Group>(Group{transfers.size() + 1, std::move(done)});
  for (const Transfer& transfer : transfers) {
    for (int member = 0; member < size() && error_.empty(); ++member) {
      if ((IsCollective(transfer.pattern) || member == transfer.peer) && IsLost(member))
        Break(LossOf(seat_.ranks[static_cast<std::size_t>(member)]));
    }
    if (error_.empty()) Start(transfer, of_pair, group);
  }
  End(*group, error_);
}

void Communicator::Start(const Transfer& transfer, bool of_pair,
                         const std::shared_ptr<Group>& group) {
  const bool sends = transfer.pattern == Exchange::kSend;
  const bool is_collective = IsCollective(transfer.pattern);
  const int partner = is_collective ? kHub : transfer.peer;
  MessageKind answer = sends ? MessageKind::kTaken : MessageKind::kData;
  if (is_collective) answer = MessageKind::kResult;
  const std::uint64_t nth = ++started_[{answer, partner, of_pair}];
  const Awaited awaited(answer, partner, of_pair, nth);
  running_.emplace(awaited, Running{transfer.outputs, group});
  if (is_collective) {
    const Contribution own = ContributionOf(transfer, size());
    Send(kHub, {{.kind = MessageKind::kContribution,
                 .signature = own.signature,
                 .nth = nth,
                 .wanted = own.wanted},
                own.payload});
  } else if (sends) {
    Send(partner, {{.kind = MessageKind::kData, .of_pair = of_pair, .nth = nth},
                   Payload(ReadBuffers(transfer.inputs))});
  } else {
    // Later, so that the sends of the group have read their bytes.
    network_.Post([this, alive = shared_from_this(), awaited] { Match(awaited); });
  }
}

void Communicator::OnMessage(Message message) {
  const Message::Head& head = message.head;
  if (!error_.empty()) return;
  if (head.kind == MessageKind::kBroken) {
    FailHere("Connection closed by member " + std::to_string(head.from) + ". " +
             std::string(message.payload.bytes));
  } else if (head.kind == MessageKind::kContribution) {
    Collect(std::move(message));
  } else {
    const Awaited awaited(head.kind, head.from, head.of_pair, head.nth);
    arrived_.emplace(awaited, std::move(message.payload));
    Match(awaited);
  }
}

void Communicator::Collect(Message message) {
  const Message::Head& head = message.head;
  std::map<int, Contribution>& round = rounds_[head.nth];
  round.emplace(head.from, Contribution{head.signature, head.wanted, std::move(message.payload)});
  if (round.size() < seat_.ranks.size()) return;
  std::vector<Contribution> all;
  all.reserve(round.size());
  for (auto& [member, contribution] : round) all.push_back(std::move(contribution));
  rounds_.erase(head.nth);
  const std::optional<std::vector<Payload>> results = ResultsOf(all);
  if (!results) return OnMismatch();
  for (int member = 0; const Payload& result : *results)
    Send(member++, {{.kind = MessageKind::kResult, .nth = head.nth}, result});
}

void Communicator::Match(const Awaited& awaited) {
  if (!running_.contains(awaited) || !arrived_.contains(awaited)) return;
  const Payload payload = std::move(arrived_.extract(awaited).mapped());
  if (payload.bytes.size() != BytesOf(running_.at(awaited).outputs)) return OnMismatch();
  const Running running = std::move(running_.extract(awaited).mapped());
  WriteBuffers(running.outputs, payload.bytes);
  const auto& [kind, from, of_pair, nth] = awaited;
  if (kind == MessageKind::kData)
    Send(from, {{.kind = MessageKind::kTaken, .of_pair = of_pair, .nth = nth}});
  End(*running.group, "");
}

void Communicator::OnMismatch() {
  if (fails_mismatches_) Break("The members' calls do not fit together");
}

void Communicator::OnRankLost(int rank) {
  const auto needs_it = [&](const auto& entry) {
    const auto& [kind, partner, of_pair, nth] = entry.first;
    return kind == MessageKind::kResult ? std::ranges::count(seat_.ranks, rank) > 0
                                        : IsLost(partner);
  };
  if (std::ranges::any_of(running_, needs_it)) Break(LossOf(rank));
}

void Communicator::Break(const std::string& reason) {
  for (int member = 0; member < size() && error_.empty(); ++member) {
    if (member != seat_.member) Send(member, {{.kind = MessageKind::kBroken}, Payload(reason)});
  }
  FailHere(reason);
}

void Communicator::FailHere(const std::string& reason) {
  if (error_.empty()) error_ = reason;
  arrived_.clear();
  rounds_.clear();
  for (const auto& [awaited, running] : std::exchange(running_, {})) End(*running.group, error_);
}

}  // namespace ranktest::internal
