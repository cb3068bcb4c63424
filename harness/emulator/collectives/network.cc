#include "harness/emulator/collectives/network.h"

#include <cstring>
#include <future>
#include <thread>
#include <utility>

namespace ranktest::internal {
namespace {

// A payload that does not fit in here with its head follows as a message of its own.
constexpr std::size_t kHeadBytes = std::size_t{32} << 10;
static_assert(std::has_unique_object_representations_v<Message::Head>);

bool FitsInHead(const Message::Head& head) { return sizeof head + head.bytes <= kHeadBytes; }

}  // namespace

void Network::Connect(std::unique_ptr<Wire> wire, int ranks) {
  wire_ = std::move(wire);
  ranks_ = ranks;
  std::thread([this] { Receive(); }).detach();
}

void Network::Post(std::function<void()> job) {
  std::unique_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  if (std::exchange(runs_jobs_, true)) return;
  while (!jobs_.empty()) {
    std::function<void()> next = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    std::exchange(next, {})();
    lock.lock();
  }
  runs_jobs_ = false;
}

void Network::BeginCase(int rank) {
  rank_ = rank;
  listeners_.clear();
  early_.clear();
}

void Network::Listen(const Address& address, const std::shared_ptr<Listener>& listener) {
  listeners_[address] = listener;
  if (auto early = early_.extract(address)) {
    for (Message& message : early.mapped()) listener->OnMessage(std::move(message));
  }
}

void Network::Deliver(Message message) {
  const Address address(message.head.communicator, message.head.to);
  if (const auto found = listeners_.find(address); found != listeners_.end()) {
    found->second->OnMessage(std::move(message));
  } else {
    early_[address].push_back(std::move(message));
  }
}

void Network::Lose(int rank) {
  lost_.insert(rank);
  for (const auto& [address, listener] : listeners_) listener->OnRankLost(rank);
}

void Network::Send(int rank, Message message) {
  if (rank == rank_) {
    Post([this, message = std::move(message)]() mutable { Deliver(std::move(message)); });
    return;
  }
  if (has_left_ || IsLost(rank)) return;
  message.head.bytes = message.payload.bytes.size();
  std::string head(reinterpret_cast<const char*>(&message.head), sizeof message.head);
  if (FitsInHead(message.head)) head += message.payload.bytes;
  SendOverWire(rank, Wire::Lane::kHeads, Payload(std::move(head)));
  if (!FitsInHead(message.head)) SendOverWire(rank, Wire::Lane::kBodies, message.payload);
}

// A rank whose connection is gone has died. The supervisor knows, and names that as the cause.
void Network::SendOverWire(int rank, Wire::Lane lane, const Payload& payload) try {
  constexpr std::size_t kMostKept = 256;
  constexpr std::size_t kMostBytesKept = std::size_t{4} << 20;
  sent_.emplace_back([wait = wire_->Send(rank, lane, payload.bytes), payload] {
    try {
      wait();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see above.
    }
  });
  sent_bytes_ += payload.bytes.size();
  if (sent_.size() >= kMostKept || sent_bytes_ >= kMostBytesKept) AwaitSentInBackground();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see above.
}

void Network::AwaitSentInBackground() {
  sent_bytes_ = 0;
  send_waiter_.Post([sent = std::exchange(sent_, {})] {
    for (const auto& wait : sent) wait();
  });
}

void Network::Receive() try {
  std::string buffer(kHeadBytes, '\0');
  while (true) {
    const int rank = wire_->Receive(Wire::kAnyRank, Wire::Lane::kHeads, buffer);
    Message::Head head;
    std::memcpy(&head, buffer.data(), sizeof head);
    std::string bytes(head.bytes, '\0');
    FitsInHead(head) ? static_cast<void>(buffer.copy(bytes.data(), bytes.size(), sizeof head))
                     : static_cast<void>(wire_->Receive(rank, Wire::Lane::kBodies, bytes));
    Post([this, rank, message = Message{head, Payload(std::move(bytes))}]() mutable {
      message.head.kind == Message::Kind::kFarewell ? Lose(rank) : Deliver(std::move(message));
    });
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a rank has died in a send.
}

// Otherwise a receiver could ask for bytes that never come, and so hear from nobody else.
void Network::Leave(bool says_farewell) {
  // Only a rank that is frozen itself takes longer to receive.
  constexpr std::chrono::seconds kPatience{2};
  if (!is_connected()) return;
  std::promise<void> posted;
  Post([&] {
    for (int rank = 0; says_farewell && rank < ranks_; ++rank) {
      if (rank != rank_) Send(rank, {});
    }
    has_left_ = true;
    AwaitSentInBackground();
    posted.set_value();
  });
  posted.get_future().wait();
  send_waiter_.AwaitIdle(kPatience);
}

}  // namespace ranktest::internal
