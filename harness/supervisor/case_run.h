// Steers one case from its events: when ranks go on, when they are released, and when they are
// stopped. It does no input or output, and is told the time.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "harness/check/call_checker.h"
#include "harness/check/value_checker.h"
#include "harness/debug/debug_watch.h"
#include "harness/supervisor/event_recorder.h"

namespace ranktest::internal {

class CaseRun {
 public:
  using Clock = std::chrono::steady_clock;
  using Send = std::function<void(int rank, const Command& command)>;

  CaseRun(const CaseSpec& spec, Clock::time_point now, Send send);

  // The ranks were kept from an earlier case. Call it before the first event.
  void UseKeptRanks();
  // Makes this their end, in place of a case.
  void ReleaseKeptRanks();
  // If so, the case has not begun, and the failure belongs to the cases before it.
  bool failed_while_idle() const { return failed_while_idle_; }

  // Throws std::out_of_range for an event that makes no sense.
  void OnEvent(int rank, Event event);
  // Acts on the events so far. Call it after each batch of them, and at wake_time().
  void Advance(Clock::time_point now);
  Clock::time_point wake_time() const { return wake_time_; }

  void Interrupt(int signal, Clock::time_point now);
  // The rank host is gone, or cannot be trusted any more. That ends the case.
  void Abandon(const std::string& reason);
  void LoseMachine(int rank, const std::string& reason);

  // What the debugger's side has yet to hear.
  std::optional<DebugNews> TakeDebugNews() { return std::exchange(debug_news_, std::nullopt); }
  void OnDebuggerGone();

  bool done() const { return stage_ == Stage::kDone; }
  // Whether the rank host can take another case.
  bool cleared() const { return cleared_; }
  // Whether it still has the ranks.
  bool kept() const { return cleared_ && keeping_ && reset_ == ranks_.size(); }
  CaseRecord Close() &&;

 private:
  enum class Stage : std::uint8_t { kRunning, kReleased, kTakingStacks, kStopping, kDone };
  struct RankState {
    Phase phase = Phase::kStarting;
    bool failed = false;  // Or skipped.
    bool finished = false;
    bool crashed = false;
    bool exited = false;
    bool excused = false;  // An injected fault has killed or frozen it.
    bool reusable = false;
    bool suspended = false;
    bool asked = false;  // For stacks, and has not answered.

    bool over() const { return finished || crashed || exited || excused; }
  };

  struct DueFault {
    std::uint64_t index;
    std::optional<Clock::time_point> latest;
  };

  void Track(int rank, RankState& state, const Event& event);
  void OnCrash(int rank, RankState& state, const Crashed& crashed);
  void OnPlatform(const Platform& platform);
  void OnFaultDue(int rank, std::uint64_t index);
  void FireDueFaults(Clock::time_point now);
  void Answer(const std::vector<Recorded>& completed);
  void ReleaseRanks();
  bool AtRest() const;
  bool HoldForDebugger(bool failed);
  void HintAtNullWork(int rank);
  void Run(Clock::time_point now);
  bool PeersWaitForFailedRank() const;
  std::chrono::milliseconds Stretched(std::chrono::milliseconds wait) const;
  void Diagnose();
  void WindDown(Clock::time_point now);
  void StopRanks(Clock::time_point now);
  const CaseSpec& spec() const { return recorder_.record().spec; }

  Send send_;
  EventRecorder recorder_;
  CallChecker calls_;
  ValueChecker values_;
  DebugWatch debug_;
  std::optional<DebugNews> debug_news_;
  std::vector<RankState> ranks_;
  std::map<int, DueFault> due_;
  Stage stage_ = Stage::kRunning;
  Clock::time_point now_;
  Clock::time_point deadline_;
  Clock::time_point grace_end_;
  Clock::time_point wake_time_;
  std::size_t joining_ = 0;
  std::size_t over_ = 0;  // Ranks that have finished or died.
  bool lost_ = false;     // The case cannot pass any more, and ranks may be waiting in vain.
  std::size_t reset_ = 0;
  bool keeping_ = false;
  bool failed_while_idle_ = false;
  bool sanitizer_reporting_ = false;
  bool skipped_ = false;
  bool left_before_test_ = false;
  bool stacks_wanted_ = false;
  bool timed_out_ = false;
  bool diagnosed_ = false;
  bool cleared_ = false;
  std::map<int, std::vector<std::uint64_t>> awaited_;
};

}  // namespace ranktest::internal
