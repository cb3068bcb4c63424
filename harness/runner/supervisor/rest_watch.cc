#include "harness/runner/supervisor/rest_watch.h"

#include <utility>

#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

std::map<int, std::uint64_t> CallsOf(const std::optional<Finding>& cycle) {
  std::map<int, std::uint64_t> calls;
  if (!cycle) return calls;
  for (const RankCalls& column : cycle->table) calls[column.rank] = column.rows.back().call.number;
  return calls;
}

}  // namespace

std::optional<LookAgain> SecondLook::Advance(CallChecker& calls, const RankSet& ranks) {
  if (std::exchange(rest_, calls.rest_changes()) != calls.rest_changes()) {
    rounds_left_ = 2;
    silent_.clear();
  }
  if (!silent_.empty()) return std::nullopt;
  if (rounds_left_ == 0) {
    calls.ConfirmRest();
    return std::nullopt;
  }
  --rounds_left_;
  silent_ = ranks;
  return LookAgain{++round_};
}

void SecondLook::OnAnswer(int rank, const StillAtRest& answer) {
  if (answer.round == round_) silent_.erase(rank);
}

bool CycleWatch::Advance(const CallChecker& calls, Clock::time_point now) {
  if (now < next_look_) return false;
  next_look_ = now + std::chrono::milliseconds(100);
  const auto before = std::exchange(seen_, CallsOf(calls.SuspectCycle()));
  if (before != seen_) since_ = now;
  return !seen_.empty() && now - since_ >= kCyclePatience && !std::exchange(told_, true);
}

std::optional<Finding> CycleWatch::Lasting(const CallChecker& calls) const {
  std::optional<Finding> cycle = calls.SuspectCycle();
  return CallsOf(cycle) == seen_ ? cycle : std::nullopt;
}

}  // namespace ranktest::internal
