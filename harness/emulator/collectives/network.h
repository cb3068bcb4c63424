// Takes messages from member to member, be they on this rank or on another.
//
// All communicators of a rank share its one wire and one receiving thread. So a communicator is
// only a name, and costs no thread and no descriptor.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "harness/emulator/collectives/transfer.h"
#include "harness/runner/rank/wire.h"
#include "harness/support/os/worker.h"

namespace ranktest::internal {

struct Message {
  enum class Kind : std::uint8_t {
    kContribution,
    kResult,
    kData,   // Of a send.
    kTaken,  // By its recv.
    kBroken,
    kFarewell,  // Of a rank, to all communicators.
  };
  struct Head {
    Kind kind = Kind::kFarewell;
    bool of_pair = false;
    std::array<std::uint8_t, 6> padding{};  // It goes over the wire as it is.
    Signature signature{};
    int from = 0;  // Members.
    int to = 0;
    std::uint64_t communicator = 0;
    std::uint64_t nth = 0;
    std::uint64_t wanted = 0;
    std::uint64_t bytes = 0;  // Of the payload.
  };

  Head head;
  Payload payload{};
};

class Network {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnMessage(Message message) = 0;
    virtual void OnRankLost(int rank) = 0;
  };
  using Address = std::pair<std::uint64_t, int>;  // A communicator and a member.

  // From now on it receives, for as long as the process lives or until the wire throws. It must
  // live as long itself.
  void Connect(std::unique_ptr<Wire> wire, int ranks);
  bool is_connected() const { return wire_ != nullptr; }

  // Jobs run one at a time and in order, on whichever thread finds none running. So they and the
  // listeners need no lock, and none runs within another.
  void Post(std::function<void()> job);

  // The next five are for jobs.
  // Forgets all listeners, and what has come for none. `rank` is this one's.
  void BeginCase(int rank);
  // The listener first gets what has come already.
  void Listen(const Address& address, const std::shared_ptr<Listener>& listener);
  void StopListening(const Address& address) { listeners_.erase(address); }
  // It does not wait.
  void Send(int rank, Message message);
  bool IsLost(int rank) const { return lost_.contains(rank); }

  // For a rank that is about to die or to freeze: waits until all that it has sent has left, and
  // sends no more. With `says_farewell`, the other ranks then know that it is lost.
  void Leave(bool says_farewell);

 private:
  void Receive();
  void Deliver(Message message);
  void Lose(int rank);
  void SendOverWire(int rank, Wire::Lane lane, const Payload& payload);
  void AwaitSentInBackground();

  std::unique_ptr<Wire> wire_;
  int ranks_ = 1;

  std::mutex mutex_;
  std::deque<std::function<void()>> jobs_;
  bool runs_jobs_ = false;

  int rank_ = 0;
  std::map<Address, std::shared_ptr<Listener>> listeners_;
  std::map<Address, std::vector<Message>> early_;
  std::set<int> lost_;
  bool has_left_ = false;
  // Gloo tells only a thread that waits when it is done with some bytes.
  std::vector<std::function<void()>> sent_;
  std::size_t sent_bytes_ = 0;
  Worker send_waiter_;
};

}  // namespace ranktest::internal
