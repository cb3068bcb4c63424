// The members of one communicator that one rank holds. A call orders their streams as far as bytes
// flow between them: the end of a recv comes after the start of its send, but not the other way.
#pragma once

#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "harness/emulator/collectives/transfer.h"
#include "harness/emulator/gpu/clock.h"

namespace ranktest::internal {

// It is for jobs of the network.
class Neighbours {
 public:
  // Call it once, at the transfer's end. It adds what that comes after.
  using Ticket = std::function<void(gpu::Clock& after)>;

  explicit Neighbours(int rank) : rank_(rank) {}

  // A transfer of `member` starts after `start`. `ranks` hold the members.
  Ticket Start(const std::vector<int>& ranks, int member, const Transfer& transfer, bool of_pair,
               const gpu::Clock& start);

 private:
  // The sender and the receiver, or for collectives neither. And whether it is of a pair.
  using Route = std::tuple<int, int, bool>;
  struct Round {
    std::map<int, gpu::Clock> starts;  // By member.
    std::size_t ended = 0;
  };

  int rank_;
  std::map<std::pair<Route, int>, std::uint64_t> started_;  // By each member.
  std::map<std::pair<Route, std::uint64_t>, Round> rounds_;
  // What came before bytes that went to other ranks alone. Those may pass them back.
  gpu::Clock sent_away_;
};

}  // namespace ranktest::internal
