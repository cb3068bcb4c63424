// What the supervisor does about a deadlock that the calls alone do not prove.
#pragma once

#include <chrono>
#include <optional>

#include "harness/runner/check/call_checker.h"

namespace ranktest::internal {

// Asks the ranks whether they are still at rest. It takes two rounds, since a key may be set by a
// thread that ends before its rank answers the first.
class SecondLook {
 public:
  // What is to be asked of `ranks` now.
  std::optional<LookAgain> Advance(CallChecker& calls, const RankSet& ranks);
  void OnAnswer(int rank, const StillAtRest& answer);

 private:
  std::optional<std::uint64_t> rest_;  // That the rounds are about.
  std::uint64_t round_ = 0;
  int rounds_left_ = 0;
  RankSet silent_;
};

// Follows a cycle of calls that other threads keep from being proven.
class CycleWatch {
 public:
  using Clock = std::chrono::steady_clock;

  // True once in a case: when a cycle has lasted long enough to be told.
  bool Advance(const CallChecker& calls, Clock::time_point now);
  // The cycle, if it is still there and was seen before.
  std::optional<Finding> Lasting(const CallChecker& calls) const;

 private:
  std::map<int, std::uint64_t> seen_;  // Its calls, by rank.
  Clock::time_point since_;
  Clock::time_point next_look_;
  bool told_ = false;
};

}  // namespace ranktest::internal
