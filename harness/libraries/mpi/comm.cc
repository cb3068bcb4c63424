#include "harness/libraries/mpi/comm.h"

#include <algorithm>

#include "harness/emulator/collectives/member.h"
#include "harness/libraries/mpi/errors.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal::mpi {

Progress& TheProgress() {
  static auto* const progress = new Progress;
  return *progress;
}

// A message leaves its sender at once, and waits here until the supervisor has named its receive.
class Comm::Inbox final : public Network::Listener {
 public:
  void OnMessage(Message message) override {
    const std::scoped_lock lock(TheProgress().mutex);
    messages[{message.head.from, message.head.nth}] = std::move(message.payload);
    TheProgress().changed.notify_all();
  }
  void OnRankLost(int rank) override {
    const std::scoped_lock lock(TheProgress().mutex);
    TheProgress().lost_rank = rank;
    TheProgress().changed.notify_all();
  }

  std::map<std::pair<int, std::uint64_t>, Payload> messages;  // By their senders and calls.
};

std::shared_ptr<Comm> Comm::Of(Handle handle) {
  std::shared_ptr<Comm> comm = HandleTable<Comm>::Get().Find(IdOf(handle));
  Require(comm != nullptr, MPI_ERR_COMM, "was given a communicator that is null or has been freed",
          "A split gives MPI_COMM_NULL to the ranks that it leaves out.");
  ReturnErrors(comm->returns_errors);
  return comm;
}

Comm::Comm(std::string key, std::vector<int> ranks)
    : key_(std::move(key)),
      ranks_(std::move(ranks)),
      index_(static_cast<int>(std::ranges::find(ranks_, ThisRank().assignment().rank) -
                              ranks_.begin())),
      group_(ThisRank().calls().JoinAsMember(key_, ranks_, index_, Transport::kOwnGloo)),
      inbox_name_(std::hash<std::string>()(key_ + "/inbox")),
      // With the checks, the supervisor names a mismatch, and an error would only add to that.
      communicator_(std::make_shared<Communicator>(
          TheNetwork(), Communicator::Seat{std::hash<std::string>()(key_), ranks_, index_},
          !ThisRank().spec().check)),
      inbox_(std::make_shared<Inbox>()) {
  TheNetwork().Post(
      [own = communicator_, inbox = inbox_, address = Network::Address(inbox_name_, index_)] {
        TheNetwork().Listen(own->address(), own);
        TheNetwork().Listen(address, inbox);
      });
}

Comm::~Comm() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
  TheNetwork().Post(
      [own = communicator_->address(), inbox = Network::Address(inbox_name_, index_)] {
        TheNetwork().StopListening(own);
        TheNetwork().StopListening(inbox);
      });
}

void Comm::StartCollective(Transfer transfer, Communicator::Done done) const {
  TheNetwork().Post([own = communicator_, transfer = std::move(transfer), done = std::move(done)] {
    own->Start({transfer}, false, done);
  });
}

void Comm::Send(int to, std::uint64_t call, std::string bytes) const {
  Message message{{.kind = Message::Kind::kData,
                   .from = index_,
                   .to = to,
                   .communicator = inbox_name_,
                   .nth = call},
                  Payload(std::move(bytes))};
  TheNetwork().Post([rank = ranks_.at(static_cast<std::size_t>(to)), message = std::move(message)] {
    TheNetwork().Send(rank, message);
  });
}

bool Comm::HasCome(const Envelope& envelope) const {
  return inbox_->messages.contains({envelope.member, envelope.call});
}

Payload Comm::Take(const Envelope& envelope) {
  return std::move(inbox_->messages.extract({envelope.member, envelope.call}).mapped());
}

}  // namespace ranktest::internal::mpi
