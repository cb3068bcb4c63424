// The state of a rank during one case.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>

#include "harness/runner/calls/call_history.h"
#include "harness/runner/calls/call_log.h"
#include "harness/runner/calls/open_call.h"
#include "harness/runner/calls/turns.h"
#include "harness/runner/protocol/event.h"
#include "harness/runner/protocol/uplink.h"
#include "harness/runner/rank/fault_injector.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

class RankContext {
 public:
  RankContext(Uplink::Write write, Assignment assignment);
  RankContext(const RankContext&) = delete;
  RankContext& operator=(const RankContext&) = delete;
  ~RankContext();
  // Makes this process a rank, and this its current context.
  void BecomeCurrent();
  // Null if this process is not a rank.
  static RankContext* Find();
  // Throws std::logic_error, naming `function`, if this process is not a rank.
  static RankContext& For(std::string_view function);

  const Assignment& assignment() const { return assignment_; }
  const CaseSpec& spec() const { return assignment_.spec; }
  // From when the ranks have met.
  const Platform& platform() const { return platform_; }

  Uplink& uplink() { return uplink_; }
  CallLog& calls() { return calls_; }
  CallHistory& history() { return history_; }
  OpenCalls& open_calls() { return open_calls_; }
  FaultInjector& fault_injector() { return fault_injector_; }
  Turns& turns() { return turns_; }
  // Held while a value is sent, which takes several events.
  std::mutex& value_mutex() { return value_mutex_; }
  std::uint64_t failures() const { return failures_; }
  // Whether a fatal failure or a skip has made the test leave its course.
  bool cut_short() const { return cut_short_; }

  Phase phase() const { return phase_; }

  // Before the test begins.
  void MoveTo(Placement placement) { assignment_.placement = std::move(placement); }
  void RunOn(const Platform& platform) { platform_ = platform; }
  // Fails the case if the rank has started a real MPI. Call it before what may follow from that.
  void CheckMpi();
  void EnterPhase(Phase phase);
  // Makes a call that the supervisor serves.
  void Serve(Call call);
  void Report(Failed failed);
  void Report(Skipped skipped);

  // For the control thread. It takes the commands that concern calls, and ignores the rest.
  void Obey(const Command& command);

  // In a case with parts, the control thread gives a part, and the test's thread waits for it.
  void GivePart(PartBegun part);
  PartBegun AwaitPart();
  // A new part reports again what an earlier one has.
  void StartAfresh();

  // Waits until a debugger has attached. False if ranktest's own has gone instead.
  bool HoldForDebugger();

 private:
  Assignment assignment_;
  Platform platform_;
  Uplink uplink_;
  std::atomic<std::uint64_t> failures_{0};
  std::atomic<Phase> phase_{Phase::kStarting};
  std::atomic<bool> cut_short_{false};
  std::atomic<bool> has_told_of_mpi_{false};
  std::mutex value_mutex_;
  std::mutex part_mutex_;
  std::condition_variable part_given_;
  std::optional<PartBegun> part_;
  CallLog calls_;
  CallHistory history_;
  OpenCalls open_calls_{calls_};
  FaultInjector fault_injector_;
  Turns turns_{assignment_.spec, uplink_, calls_};
};

// Code that uses the emulated GPUs outside ranks runs in a case of this process alone. The front
// end sets this to a function that gives that case's context, and begins the case if need be.
RankContext& (*&LocalContextSource())();

// For code that only runs in a rank, or on the emulated GPUs.
inline RankContext& ThisRank() {
  RankContext* const rank = RankContext::Find();
  return rank != nullptr ? *rank : LocalContextSource()();
}

}  // namespace ranktest::internal
