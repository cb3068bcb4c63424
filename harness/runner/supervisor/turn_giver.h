// Carries out a schedule: once all else is quiet, it lets one held thread go on. It does no input
// or output, and is told the time.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "harness/runner/check/call_checker.h"
#include "harness/runner/report/case_record.h"

namespace ranktest::internal {

class TurnGiver {
 public:
  using Clock = std::chrono::steady_clock;
  using Send = std::function<void(int rank, const Command& command)>;

  TurnGiver(const CaseSpec& spec, Send send)
      : schedule_(spec.schedule),
        send_(std::move(send)),
        ranks_(static_cast<std::size_t>(spec.world_size)) {}

  void OnEvent(int rank, const Event& event);
  // Nothing more is to come of its test.
  void Retire(int rank);
  // From now on nobody is held.
  void LetGo();

  void Advance(const CallChecker& calls, Clock::time_point now);
  Clock::time_point wake_time() const { return patience_ends_.value_or(Clock::time_point::max()); }

  // Whether a thread is held that has something to do.
  bool holds_work() const;
  // The last few before the first failure.
  const std::vector<Overtaking>& overtakings() const { return overtakings_; }
  // The most points at files that a thread has passed with no other between.
  int most_file_points() const { return most_file_points_; }

 private:
  using ThreadKey = std::pair<int, int>;  // The rank, and AtPoint::thread.
  struct Thread {
    int number = 0;  // Within its rank, in the order in which they were first seen.
    std::uint64_t turns = 0;
    std::uint64_t demoted = 0;  // When it had kept the others waiting, or 0.
    int file_points = 0;        // That it has passed since its last other point.
  };
  struct Point {
    int rank;
    AtPoint at;
    // For how long it has been passed over.
    int turns = 0;
    std::chrono::milliseconds sleep{};

    ThreadKey thread() const { return {rank, at.thread}; }
  };
  enum class Stage : std::uint8_t { kStarting, kStirred, kAsked, kQuiet, kRetired };
  struct RankState {
    Stage stage = Stage::kStarting;
    Quiet quiet;
    bool has_seen_store = false;    // Since the last turn.
    std::set<std::uint64_t> ended;  // Since its last answer.
    std::set<std::uint64_t> overdue;
    int threads = 0;
  };

  RankState& State(int rank) { return ranks_.at(static_cast<std::size_t>(rank)); }
  void Ask(int rank);
  bool AreAllQuiet(const CallChecker& calls, Clock::time_point now);
  // The calls whose end is about to wake a thread of the rank.
  std::vector<std::uint64_t> Completing(int rank, const CallChecker& calls);
  void NumberThreads();
  std::vector<Point>::iterator Choose(const CallChecker& calls);
  // The one that a schedule of the kind kPaused holds back, or null.
  const Point* Paused() const;
  int ChooseSource(const Point& point, const CallChecker& calls) const;
  void NoteOvertaking(const Point& chosen);

  Schedule schedule_;
  Send send_;
  std::vector<RankState> ranks_;
  std::map<ThreadKey, Thread> threads_;
  std::vector<Point> held_;  // In the order of their arrival.
  std::optional<ThreadKey> last_;
  std::optional<Clock::time_point> patience_ends_;
  std::uint64_t turns_ = 0;
  std::vector<Overtaking> overtakings_;
  int most_file_points_ = 0;
  bool has_failed_ = false;
  bool lets_go_ = false;
};

}  // namespace ranktest::internal
