// Says when each command may be judged for races, and when it may start.
//
// A command starts when all that it follows have ended. It is judged as soon as its clock is
// final, which is mostly at its launch: so a race is found in the same place whichever command
// runs first. Three kinds hold up the judging of their followers until they end. A kernel's
// operands are not known before, a host function may wait for the host, and a call may have to
// wait for another stream's.
#pragma once

#include <deque>
#include <functional>
#include <set>
#include <span>
#include <vector>

#include "harness/emulator/gpu/command.h"

namespace ranktest::internal::gpu {

struct Node : std::enable_shared_from_this<Node> {
  Command command;
  Loans loans;                  // While it runs.
  Launch launch;                // Its tick has no stream if the node is only a place.
  Clock clock;                  // With the command itself.
  std::uint64_t last_call = 0;  // The latest among this command and all that it follows.
  std::int64_t begin_us = 0;    // If it is traced.
  bool is_guarded = false;
  bool is_needed = false;
  bool has_ended = false;

 private:
  friend class Scheduler;
  bool is_clock_final_ = false;
  Epoch epoch_of_launch_ = 0;
  // Of its leaders.
  std::size_t not_final_ = 0;
  std::size_t not_ended_ = 0;
  std::vector<std::weak_ptr<Node>> leaders_;
  std::vector<Event> followers_;
  std::vector<Event> held_;  // They start after it, and do not follow it.
};

// For a launch the first of its two, and otherwise its only one.
inline Tick EarlyTick(const Node& node) {
  return {node.launch.tick.stream,
          node.launch.tick.count - (node.command.kind == Command::Kind::kLaunch ? 1 : 0)};
}
inline bool HasEnded(const Event& event) { return !event || event->has_ended; }
inline bool IsKnownToHost(const Event& event) {
  return !event || (event->has_ended && event->clock.is_known_to_host());
}

// It runs nothing and takes no lock.
class Scheduler {
 public:
  // `judge` gets each command once, after all that it follows.
  explicit Scheduler(std::function<void(Node&)> judge) : judge_(std::move(judge)) {}

  // The command follows `leaders`, and all that the host knows at `epoch`. It also starts
  // after `holder`, of which its clock knows nothing.
  Event Add(Command command, Launch launch, Epoch epoch, std::span<const Event> leaders,
            const Event& holder = {});
  // A place after all of these.
  Event Join(std::span<const Event> leaders, Epoch epoch);
  // A command that may start, or null.
  Event TakeReady();
  // `after` is what its end has turned out to follow.
  void End(const Event& node, const Clock& after);

  // Calls `visit` for each command that the event still waits for, unless it was needed before.
  static void Need(const Event& event, const std::function<void(Node&)>& visit);
  // The first epoch that the clock of a command may have, if that is yet to be judged.
  Epoch OldestEpoch(Epoch now) const { return open_epochs_.empty() ? now : *open_epochs_.begin(); }

 private:
  // Judges the node, and then those that have waited only for its clock.
  void Judge(const Event& first);
  void MakeClockFinal(Node& node, std::vector<Event>& to_judge);

  std::function<void(Node&)> judge_;
  std::deque<Event> ready_;
  std::multiset<Epoch> open_epochs_;  // Of the nodes whose clocks are not final.
};

}  // namespace ranktest::internal::gpu
