// Waits for transfers that complete only while a thread waits for them, with a bounded number of
// threads.
//
// Transfers of one route complete in order, so one thread serves a route. If there are more routes
// than threads, the routes take turns.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <tuple>

#include "harness/runner/protocol/call.h"

namespace ranktest::internal {

// Its threads hold it, and end when they have nothing to wait for.
class BackgroundWaits : public std::enable_shared_from_this<BackgroundWaits> {
 public:
  using Route = std::tuple<CallKind, int, int>;  // With the peer and the tag.
  struct Transfer {
    std::function<bool()> wait;  // False if it was interrupted, and is to be called again.
    // Interrupts the wait that is under way, or else the next. It must not block.
    std::function<void()> interrupt;
  };

  explicit BackgroundWaits(std::size_t most_threads) : most_threads_(most_threads) {}

  // `call` says where it stands among those of its route.
  void Add(const Route& route, std::uint64_t call, Transfer transfer);

 private:
  void Serve();
  void PassTurns();

  const std::size_t most_threads_;
  std::mutex mutex_;
  std::map<Route, std::map<std::uint64_t, Transfer>> routes_;
  std::deque<Route> unserved_;
  std::map<Route, std::uint64_t> served_;  // With the call that is being waited for.
  std::size_t threads_ = 0;
  bool passing_turns_ = false;
};

}  // namespace ranktest::internal
