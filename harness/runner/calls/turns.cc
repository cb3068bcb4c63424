#include "harness/runner/calls/turns.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "harness/support/base/limits.h"

namespace ranktest::internal {

void Turns::Start() {
  active_ = is_scheduled_;
  Take({.kind = PointKind::kStart});
}

int Turns::BeforeWildcard(int group, int tag) {
  return Take({.kind = PointKind::kBeforeCall, .wildcard_group = group, .tag = tag});
}

void Turns::BeforeCallbacks(std::uint64_t call) {
  Take({.kind = PointKind::kAfterWait, .call = call}, true);
}

int Turns::Take(AtPoint point, bool is_callback) {
  if (!active_ || uplink_.InForkedChild()) return -1;
  const int id = CurrentThreadId();
  point.thread = is_callback || id == getpid() ? 0 : id;
  if (point.call == 0) point.call = calls_.count() + (point.kind == PointKind::kBeforeCall ? 1 : 0);
  // On its way in and out it may block on the mutex, and would look parked.
  ++busy_;
  calls_.waits().NoteActivity();
  std::unique_lock lock(mutex_);
  --busy_;
  point.ticket = ++tickets_;
  held_[point.ticket] = id;
  stretches_.erase(id);
  background_threads_.erase(id);
  if (is_callback) callback_threads_.insert(id);
  uplink_.Send(point);
  TryToAnswer();
  given_.wait(lock, [&] { return sources_.contains(point.ticket); });
  calls_.waits().NoteActivity();
  return sources_.extract(point.ticket).mapped();
}

void Turns::AboutToBlock() {
  if (!active_ || uplink_.InForkedChild()) return;
  // If the control thread is looking, it will see this thread's wait soon enough.
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) TryToAnswer();
}

void Turns::Give(const Turn& turn) {
  const std::scoped_lock lock(mutex_);
  held_.erase(turn.ticket);
  sources_[turn.ticket] = turn.source;
  given_.notify_all();
}

void Turns::Ask() {
  calls_.waits().RequestLook();
  const std::scoped_lock lock(mutex_);
  slept_.emplace();
  busy_samples_ = 0;
  last_look_ = Clock::now();
}

bool Turns::AnswerIfQuiet() {
  const std::scoped_lock lock(mutex_);
  TryToAnswer();
  return slept_.has_value();
}

bool Turns::AnyHeld() {
  const std::scoped_lock lock(mutex_);
  return !held_.empty() || !sources_.empty() || busy_ > 0;
}

void Turns::TryToAnswer() {
  if (!slept_ || !sources_.empty() || busy_ > 0) return;
  Waits::Snapshot before = calls_.waits().Now();
  if (!before.have_looked || !AreThreadsQuiet(before.threads) || busy_ > 0 ||
      calls_.waits().Now().activity != before.activity)
    return;
  uplink_.Send(Quiet{std::move(before.awaited), before.on_store,
                     std::chrono::duration_cast<std::chrono::milliseconds>(
                         std::exchange(slept_, std::nullopt).value_or(Clock::duration()))});
}

bool Turns::AreThreadsQuiet(std::set<int> waiting) {
  waiting.insert(background_threads_.begin(), background_threads_.end());
  for (const auto& [ticket, id] : held_) waiting.insert(id);
  const std::vector<ThreadState> threads = LookAtOtherThreads(waiting);
  if (!AreQuiet(threads) || MayWaitForALock(threads)) return false;
  // Twice, since a thread may wake one that has been looked at, and then park.
  return threads.empty() || AreQuiet(LookAtOtherThreads(waiting));
}

// A parked thread is about to go on if it wants a lock that a running thread holds, also one whose
// work is otherwise of no interest.
bool Turns::MayWaitForALock(const std::vector<ThreadState>& threads) {
  constexpr int kMostBusySamples =
      200;  // A millisecond or more apart. Some threads spin as they wait.
  const auto is_parked = [this](const ThreadState& thread) {
    return thread.motion == Motion::kParked && !background_threads_.contains(thread.id);
  };
  const auto runs = [this](const ThreadState& thread) {
    const auto stretch = stretches_.find(thread.id);
    return thread.motion == Motion::kRunning &&
           (stretch == stretches_.end() || !RunsForEver(stretch->second));
  };
  return std::ranges::any_of(threads, is_parked) &&
         std::ranges::any_of(LookAtOtherThreads(), runs) && ++busy_samples_ <= kMostBusySamples;
}

bool Turns::AreQuiet(const std::vector<ThreadState>& threads) {
  // A longer gap is time in which the process was stopped, or got no core.
  constexpr Clock::duration kLongestStep = std::chrono::milliseconds(20);
  const Clock::time_point now = Clock::now();
  const Clock::duration step = std::min(now - std::exchange(last_look_, now), kLongestStep);
  bool quiet = true;
  bool one_sleeps = false;
  for (const ThreadState& thread : threads) {
    if (thread.name == kControlThreadName || thread.name == "gloo_tcp_loop" ||
        (thread.name == "pt_gloo_runloop" && thread.motion == Motion::kParked &&
         !callback_threads_.contains(thread.id))) {
      background_threads_.insert(thread.id);
    } else if (thread.motion == Motion::kParked || thread.in_epoll ||
               (thread.name == "pt_gloo_runloop" && thread.motion == Motion::kSleeping &&
                !callback_threads_.contains(thread.id))) {
      stretches_.erase(thread.id);
    } else if (IsStillAwaited(thread, step)) {
      quiet = false;
      one_sleeps = one_sleeps || thread.motion == Motion::kSleeping;
    }
  }
  if (one_sleeps && slept_) *slept_ += step;
  return quiet;
}

bool Turns::IsStillAwaited(const ThreadState& thread, Clock::duration step) {
  Stretch& stretch = stretches_[thread.id];
  if (thread.motion == Motion::kSleeping) return (stretch.slept += step) < kTurnPatience;
  stretch.ran += step;
  if (RunsForEver(stretch)) return false;
  if (stretch.ran < kTurnPatience / 10) return true;
  // One that polls without a pause spends its time in the kernel, and not on new pages.
  const ThreadTimes now = TimesOf(thread.id);
  const ThreadTimes before = stretch.times.value_or(now);
  const auto system = now.system - before.system;
  const auto all = system + now.user - before.user;
  if (stretch.times && all < kTurnPatience) return true;
  stretch.times = now;
  stretch.polls =
      all.count() > 0 && 5 * system >= all && now.page_faults - before.page_faults < 100;
  return !stretch.polls;
}

}  // namespace ranktest::internal
