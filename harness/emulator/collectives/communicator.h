// One member of a communicator: it matches calls with the other members, and moves their bytes. It
// knows nothing of streams or of the supervisor.
//
// A collective goes through member 0, which computes every member's result once all have
// contributed. A send ends when its recv has taken the bytes. So no call ends before all its
// partners have begun, which is the least that NCCL promises, and what the proof of a deadlock
// counts on.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "harness/emulator/collectives/network.h"

namespace ranktest::internal {

// Its functions are for jobs of the network.
class Communicator : public Network::Listener, public std::enable_shared_from_this<Communicator> {
 public:
  struct Seat {
    std::uint64_t communicator;  // The same on all members, and on no others.
    std::vector<int> ranks;      // That hold the members. One that is not known yet is -1.
    int member;
  };
  // It gets the reason for a failure, or nothing.
  using Done = std::function<void(const std::string& error)>;

  // Calls that do not fit together never end, unless it `fails_mismatches`.
  Communicator(Network& network, Seat seat, bool fails_mismatches)
      : network_(network), seat_(std::move(seat)), fails_mismatches_(fails_mismatches) {}

  Network::Address address() const { return {seat_.communicator, seat_.member}; }
  void SetRank(int member, int rank) { seat_.ranks.at(static_cast<std::size_t>(member)) = rank; }

  // The transfers run side by side. The nth collective meets the nth of each other member, and the
  // nth send to a peer its nth recv. Those `of_pair` are counted apart.
  void Start(const std::vector<Transfer>& transfers, bool of_pair, Done done);
  // All calls fail from now on, on the other members too.
  void Break(const std::string& reason);
  // The same on this member alone.
  void FailHere(const std::string& reason);
  bool is_broken() const { return !error_.empty(); }

  void OnMessage(Message message) override;
  void OnRankLost(int rank) override;

 private:
  // What a transfer waits for: the kind of message, its sender, and the rest of its head.
  using Awaited = std::tuple<Message::Kind, int, bool, std::uint64_t>;
  struct Group {
    std::size_t left;
    Done done;
  };
  struct Running {
    std::vector<Buffer> outputs;
    std::shared_ptr<Group> group;
  };

  int size() const { return static_cast<int>(seat_.ranks.size()); }
  bool IsLost(int member) const;
  void Start(const Transfer& transfer, bool of_pair, const std::shared_ptr<Group>& group);
  void Send(int to, Message message);
  void Collect(Message message);
  void Match(const Awaited& awaited);
  void OnMismatch();
  static void End(Group& group, const std::string& error);

  Network& network_;
  Seat seat_;
  bool fails_mismatches_;
  std::string error_;
  std::map<std::tuple<Message::Kind, int, bool>, std::uint64_t> started_;
  std::map<Awaited, Running> running_;
  std::map<Awaited, Payload> arrived_;
  std::map<std::uint64_t, std::map<int, Contribution>> rounds_;  // On member 0.
};

}  // namespace ranktest::internal
