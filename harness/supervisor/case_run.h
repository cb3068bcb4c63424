// Steers one case from its events: when ranks go on, when they are released, and when they are
// stopped. It does no input or output, and is told the time.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "harness/check/call_checker.h"
#include "harness/check/value_checker.h"
#include "harness/supervisor/chronicle.h"

namespace ranktest::internal {

class CaseRun {
 public:
  using Clock = std::chrono::steady_clock;
  using Send = std::function<void(int rank, const Command& command)>;

  CaseRun(const CaseSpec& spec, Clock::time_point now, Send send);

  // Throws std::out_of_range for an event that makes no sense.
  void OnEvent(int rank, Event event);
  // Acts on the events so far. Call it after each batch of them, and at wake_time().
  void Advance(Clock::time_point now);
  Clock::time_point wake_time() const { return wake_time_; }

  void Interrupt(int signal, Clock::time_point now);
  // The keeper is gone, or cannot be trusted any more. That ends the case.
  void Abandon(const std::string& reason);

  bool done() const { return stage_ == Stage::kDone; }
  // Whether the keeper can take another case.
  bool cleared() const { return cleared_; }
  CaseRecord Close() &&;

 private:
  enum class Stage : std::uint8_t { kRunning, kReleased, kTakingStacks, kStopping, kDone };
  struct RankState {
    Phase phase = Phase::kStarting;
    bool failed = false;  // Or skipped.
    bool finished = false;
    bool crashed = false;
    bool exited = false;
    bool suspended = false;
    bool asked = false;  // For stacks, and has not answered.
  };

  void Track(int rank, RankState& state, const Event& event);
  void HintAtNullWork(int rank);
  void Run(Clock::time_point now);
  bool PeersWaitForFailedRank() const;
  void StartGrace(Clock::time_point now, std::chrono::milliseconds grace);
  void Diagnose();
  void WindDown(Clock::time_point now);
  void StopRanks(Clock::time_point now);
  const CaseSpec& spec() { return chronicle_.record().spec; }

  Send send_;
  Chronicle chronicle_;
  CallChecker calls_;
  ValueChecker values_;
  std::vector<RankState> ranks_;
  Stage stage_ = Stage::kRunning;
  Clock::time_point deadline_;
  Clock::time_point wake_time_;
  std::size_t joining_ = 0;
  std::size_t over_ = 0;  // Ranks that have finished or died.
  bool lost_ = false;     // The case cannot pass any more, and ranks may be waiting in vain.
  bool skipped_ = false;
  bool left_before_test_ = false;
  bool stacks_wanted_ = false;
  bool timed_out_ = false;
  bool diagnosed_ = false;
  bool cleared_ = false;
  std::map<int, std::vector<std::uint64_t>> awaited_;
};

}  // namespace ranktest::internal
