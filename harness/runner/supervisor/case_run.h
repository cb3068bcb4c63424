// Steers one case from its events: when ranks go on, when they are released, and when they are
// stopped. It does no input or output, and is told the time. docs/architecture.md draws its states.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "harness/runner/check/call_checker.h"
#include "harness/runner/check/value_checker.h"
#include "harness/runner/debug/debug_watch.h"
#include "harness/runner/supervisor/event_recorder.h"
#include "harness/runner/supervisor/part_watch.h"
#include "harness/runner/supervisor/rank_progress.h"
#include "harness/runner/supervisor/rest_watch.h"
#include "harness/runner/supervisor/turn_giver.h"

namespace ranktest::internal {

// What a case leaves of its rank parent.
enum class ParentState : std::uint8_t { kUnusable, kEmpty, kKeepsRanks };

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
  bool failed_while_idle() const { return Any(&RankProgress::failed_while_idle); }

  // Throws std::out_of_range for an event that makes no sense.
  void OnEvent(int rank, const Event& event);
  // Acts on the events so far. Call it after each batch of them, and at wake_time().
  void Advance(Clock::time_point now);
  Clock::time_point wake_time() const;

  void Interrupt(int signal, Clock::time_point now);
  // The rank parent is gone, or cannot be trusted any more. That ends the case.
  void Abandon(const std::string& reason);
  void LoseMachine(int rank, const std::string& reason);

  // What the debugger's side has yet to hear.
  std::optional<DebugNews> TakeDebugNews() { return std::exchange(debug_news_, std::nullopt); }
  void OnDebuggerGone();
  // The case so far, once it has a suspected cycle.
  std::optional<CaseRecord> TakeSuspicion() { return std::exchange(suspicion_, std::nullopt); }

  // For a case in parts. There is news once those ranks have ended the part, unless the case ends.
  void BeginPart(const PartBegun& part, const RankSet& ranks);
  std::optional<PartNews> TakePartNews() { return std::exchange(part_news_, std::nullopt); }

  bool done() const { return std::holds_alternative<Done>(state_); }
  // These two are for a run that is done.
  ParentState parent() const { return std::get<Done>(state_).parent; }
  CaseRecord Close() &&;

 private:
  struct DueFault {
    std::uint64_t index;
    std::optional<Clock::time_point> latest;
  };

  // The ranks run their tests, and the checks follow them.
  struct Running {
    Clock::time_point end;  // The deadline, or the end of a grace period.
    std::map<int, DueFault> due_faults;
    bool lost = false;          // For a reason that lies with no single rank.
    bool beyond_proof = false;  // Ranks wait within Gloo's constructor, where no proof reaches.
    SecondLook second_look{};
    CycleWatch cycle{};
  };
  // The checks have had their say, and the ranks stay as they are while a debugger holds them.
  struct Diagnosed {};
  // The ranks have been told to exit, or if they are `kept`, to reset themselves.
  struct Releasing {
    bool kept;
    bool has_late_calls = false;  // From static objects, and not yet diagnosed.
    RankSet leaving{};
  };
  struct TakingStacks {
    Clock::time_point end;
    RankSet asked;  // They have not answered.
    bool timed_out;
    std::map<int, std::vector<std::uint64_t>> awaited;
  };
  struct Stopping {
    Clock::time_point end;
  };
  struct Done {
    ParentState parent = ParentState::kUnusable;
  };
  using State = std::variant<Running, Diagnosed, Releasing, TakingStacks, Stopping, Done>;

  // The only way to change the state, which never goes back.
  void Enter(State next);
  void OnParentEvent(const Event& event);
  void OnRankEvent(Running& running, int rank, const Event& event);
  void OnRankEvent(Releasing& releasing, int rank, const Event& event);
  // Gives the event to the checks.
  void Check(int rank, const Event& event);
  void ShareAddresses(int rank, const AddressesOffered& offer);
  void Advance(Running& running);
  void AdvanceDiagnosed(bool timed_out);
  void Advance(Releasing& releasing);

  void NotePortability();
  void GiveTurns(bool lost);
  void PutDeadlineOff(Clock::duration step);
  void WatchRest(Running& running);
  void NoteDeadline(const Running& running);
  void FireDueFaults(Running& running);
  void Answer(const std::vector<Recorded>& completed);
  bool IsLost(Running& running) const;
  Clock::time_point EndOfGrace(const Running& running, bool lost) const;
  bool AtRest() const;
  bool HoldForDebugger(bool failed);
  void Diagnose();
  void ReleaseRanks();
  void TakeStacksOfRanks(bool timed_out);
  void StopRanks();

  bool Any(const auto& holds) const { return std::ranges::any_of(ranks_, holds); }
  bool All(const auto& holds) const { return std::ranges::all_of(ranks_, holds); }
  RankProgress& Progress(int rank) { return ranks_.at(static_cast<std::size_t>(rank)); }
  Clock::time_point After(std::chrono::milliseconds wait) const;
  const CaseSpec& spec() const { return recorder_.record().spec; }

  Send send_;
  EventRecorder recorder_;
  CallChecker calls_;
  ValueChecker values_;
  std::map<int, AddressesOffered> offers_;
  TurnGiver turns_;
  PartWatch parts_;
  std::optional<PartNews> part_news_;
  DebugWatch debug_;
  std::optional<DebugNews> debug_news_;
  std::optional<CaseRecord> suspicion_;
  std::vector<RankProgress> ranks_;
  Clock::time_point now_;
  Clock::time_point deadline_;
  Clock::duration time_held_{};
  State state_;
};

}  // namespace ranktest::internal
