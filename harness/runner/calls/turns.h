// A rank's side of a schedule: it holds threads at their points, and says when the rest are quiet.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "harness/runner/calls/call_log.h"

namespace ranktest::internal {

// Without a schedule, and before Start(), it holds nobody.
class Turns {
 public:
  Turns(const CaseSpec& spec, Uplink& uplink, CallLog& calls)
      : is_scheduled_(IsScheduled(spec)),
        longest_work_(spec.timeout / 2),
        uplink_(uplink),
        calls_(calls) {}

  bool active() const { return active_; }
  // The rank has finished, and nobody is held any more.
  void End() { active_ = false; }

  // Each of these returns when it is the thread's turn.
  void Start();
  void BeforeCall() { Take({.kind = PointKind::kBeforeCall}); }
  // Returns the member from which to receive, or -1 for any.
  int BeforeWildcard(int group, int tag);
  // With 0, the call is the rank's last.
  void AfterWait(std::uint64_t call = 0) { Take({.kind = PointKind::kAfterWait, .call = call}); }
  // The same on a thread that runs the callbacks of a future.
  void BeforeCallbacks(std::uint64_t call);
  void AtStore() { Take({.kind = PointKind::kStore}); }
  void AtFile(PointKind kind, std::string name) { Take({.kind = kind, .file = std::move(name)}); }
  void AtPoll() { Take({.kind = PointKind::kPoll}); }

  // The thread is about to block for a call. That spares the control thread a look.
  void AboutToBlock();

  // While one exists, the rank is not quiet. For a step that ends with no help from held threads.
  class Busy {
   public:
    explicit Busy(Turns& turns) : turns_(turns) { ++turns_.busy_; }
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;
    ~Busy() { --turns_.busy_; }

   private:
    Turns& turns_;
  };

  // The rest is for the control thread.
  void Give(const Turn& turn);
  void Ask();
  // True if the answer is still due.
  bool AnswerIfQuiet();
  bool AnyHeld();

 private:
  using Clock = std::chrono::steady_clock;
  // What a thread has done since its last turn, or since it was last parked.
  struct Stretch {
    Clock::duration slept{};
    Clock::duration ran{};
    std::optional<ThreadTimes> times{};
    bool polls = false;
  };

  int Take(AtPoint point, bool is_callback = false);
  // These need the mutex.
  void TryToAnswer();
  bool AreThreadsQuiet(std::set<int> waiting);
  bool AreQuiet(const std::vector<ThreadState>& threads);
  bool MayWaitForALock(const std::vector<ThreadState>& threads);
  bool IsStillAwaited(const ThreadState& thread, Clock::duration step);
  bool RunsForEver(const Stretch& stretch) const {
    return stretch.polls || stretch.ran >= longest_work_;
  }

  const bool is_scheduled_;
  // A thread that spins without a system call looks like one that computes.
  const std::chrono::milliseconds longest_work_;
  Uplink& uplink_;
  CallLog& calls_;
  std::atomic<bool> active_{false};
  std::atomic<int> busy_{0};

  std::mutex mutex_;
  std::condition_variable given_;
  std::uint64_t tickets_ = 0;
  std::map<std::uint64_t, int> held_;     // Threads, by ticket.
  std::map<std::uint64_t, int> sources_;  // Of the turns that have been given.
  std::map<int, Stretch> stretches_;
  // The harness's and Gloo's. What they do shows in the calls, unless one runs a callback.
  std::set<int> background_threads_;
  std::set<int> callback_threads_;
  std::optional<Clock::duration> slept_;  // Since the question, while it is open.
  int busy_samples_ = 0;                  // Since the question too.
  Clock::time_point last_look_;
};

}  // namespace ranktest::internal
