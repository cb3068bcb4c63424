#include "harness/calls/turns.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "harness/base/limits.h"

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
  uplink_.Send(point);
  TryToAnswer();
  given_.wait(lock, [&] { return sources_.contains(point.ticket); });
  calls_.waits().NoteActivity();
  return sources_.extract(point.ticket).mapped();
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
  Waits::Glance before = calls_.waits().Now();
  // Twice, since a thread may wake one that has been looked at, and then park.
  if (!before.have_looked || !AreThreadsQuiet(before.threads) || !AreThreadsQuiet(before.threads) ||
      busy_ > 0 || calls_.waits().Now().activity != before.activity)
    return;
  uplink_.Send(Quiet{std::move(before.awaited), before.on_store,
                     std::chrono::duration_cast<std::chrono::milliseconds>(
                         std::exchange(slept_, std::nullopt).value_or(Clock::duration()))});
}

bool Turns::AreThreadsQuiet(const std::set<int>& waiting) {
  // A longer gap is time in which the process was stopped, or got no core.
  constexpr Clock::duration kLongestStep = std::chrono::milliseconds(20);
  const Clock::time_point now = Clock::now();
  const Clock::duration step = std::min(now - std::exchange(last_look_, now), kLongestStep);
  bool quiet = true;
  bool one_sleeps = false;
  for (const ThreadState& thread : LookAtOtherThreads()) {
    const bool is_held =
        std::ranges::any_of(held_, [&](const auto& h) { return h.second == thread.id; });
    const bool is_known_wait =
        thread.motion == Motion::kSleeping &&
        (waiting.contains(thread.id) || thread.in_epoll || thread.name == "pt_gloo_runloop");
    if (is_held || is_known_wait || thread.motion == Motion::kParked ||
        thread.name == kControlThreadName) {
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
  if (stretch.polls || (stretch.ran += step) >= longest_work_) return false;
  if (stretch.ran < kTurnPatience / 10) return true;
  // One that polls without a pause spends its time in the kernel, and not on new pages.
  const ThreadTimes now = TimesOf(thread.id);
  const ThreadTimes before = stretch.times.value_or(now);
  const std::int64_t system = now.system - before.system;
  const std::int64_t all = system + now.user - before.user;
  if (stretch.times && all < kTurnPatience.count() / 10) return true;
  stretch.times = now;
  stretch.polls = all > 0 && 5 * system >= all && now.page_faults - before.page_faults < 100;
  return !stretch.polls;
}

}  // namespace ranktest::internal
