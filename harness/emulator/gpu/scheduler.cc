#include "harness/emulator/gpu/scheduler.h"

#include <algorithm>
#include <utility>

namespace ranktest::internal::gpu {
namespace {

bool IsOnlyAPlace(const Node& node) { return !node.launch.tick.stream; }

bool HoldsUpJudging(const Command& command) {
  return command.kind == Command::Kind::kKernel || command.kind == Command::Kind::kLaunch ||
         command.kind == Command::Kind::kHostFunction || command.joins_streams;
}

}  // namespace

Event Scheduler::Add(Command command, Launch launch, Epoch epoch, std::span<const Event> leaders,
                     const Event& holder) {
  auto node = std::make_shared<Node>();
  node->last_call = command.call;
  node->command = std::move(command);
  node->launch = std::move(launch);
  node->clock = Clock(epoch);
  node->epoch_of_launch_ = *open_epochs_.insert(open_epochs_.end(), epoch);
  for (const Event& leader : leaders) {
    if (!leader) continue;
    node->last_call = std::max(node->last_call, leader->last_call);
    leader->is_clock_final_ ? node->clock.Join(leader->clock)
                            : static_cast<void>(++node->not_final_);
    if (leader->has_ended) continue;
    ++node->not_ended_;
    node->leaders_.push_back(leader);
    leader->followers_.push_back(node);
  }
  if (!HasEnded(holder)) {
    ++node->not_ended_;
    node->leaders_.push_back(holder);
    holder->held_.push_back(node);
  }
  if (node->not_final_ == 0) Judge(node);
  if (node->not_ended_ > 0) return node;
  IsOnlyAPlace(*node) ? static_cast<void>(node->has_ended = true) : ready_.push_back(node);
  return node;
}

Event Scheduler::Join(std::span<const Event> leaders, Epoch epoch) {
  const auto first = std::ranges::find_if_not(leaders, IsKnownToHost);
  if (first == leaders.end()) return nullptr;
  const auto adds_nothing = [&](const Event& other) {
    return other == *first || IsKnownToHost(other);
  };
  return std::all_of(first, leaders.end(), adds_nothing) ? *first : Add({}, {}, epoch, leaders);
}

void Scheduler::Judge(const Event& first) {
  std::vector<Event> to_judge;
  for (Event node = first;; to_judge.pop_back()) {
    if (!IsOnlyAPlace(*node)) {
      node->clock.Add(node->launch.tick);
      // The host learns what comes before a host function, and not that itself.
      if (node->command.kind != Command::Kind::kHostFunction) node->clock.Shorten(EarlyTick(*node));
      judge_(*node);
    }
    if (!HoldsUpJudging(node->command)) MakeClockFinal(*node, to_judge);
    if (to_judge.empty()) return;
    node = to_judge.back();
  }
}

void Scheduler::MakeClockFinal(Node& node, std::vector<Event>& to_judge) {
  node.is_clock_final_ = true;
  open_epochs_.erase(open_epochs_.find(node.epoch_of_launch_));
  for (const Event& follower : node.followers_) {
    follower->clock.Join(node.clock);
    if (--follower->not_final_ == 0) to_judge.push_back(follower);
  }
}

Event Scheduler::TakeReady() {
  if (ready_.empty()) return nullptr;
  Event node = std::move(ready_.front());
  ready_.pop_front();
  return node;
}

void Scheduler::End(const Event& node, const Clock& after) {
  if (!node->is_clock_final_) {
    std::vector<Event> to_judge;
    node->clock.Join(after);
    MakeClockFinal(*node, to_judge);
    for (const Event& follower : to_judge) Judge(follower);
  }
  std::vector<Event> places;
  for (Event ended = node;; places.pop_back()) {
    ended->has_ended = true;
    ended->leaders_ = {};
    std::ranges::move(std::exchange(ended->held_, {}), std::back_inserter(ended->followers_));
    for (Event& follower : std::exchange(ended->followers_, {})) {
      if (--follower->not_ended_ > 0) continue;
      IsOnlyAPlace(*follower) ? places.push_back(follower) : ready_.push_back(follower);
    }
    if (places.empty()) return;
    ended = places.back();
  }
}

void Scheduler::Need(const Event& event, const std::function<void(Node&)>& visit) {
  for (std::vector<Event> open{event}; !open.empty();) {
    const Event node = std::move(open.back());
    open.pop_back();
    if (HasEnded(node) || std::exchange(node->is_needed, true)) continue;
    visit(*node);
    for (const std::weak_ptr<Node>& leader : node->leaders_) open.push_back(leader.lock());
  }
}

}  // namespace ranktest::internal::gpu
