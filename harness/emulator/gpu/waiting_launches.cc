// The part of the machine for device code that waits for others through memory.

#include <algorithm>

#include "harness/emulator/gpu/machine.h"

namespace ranktest::internal::gpu {

void Machine::Acquire(const Event& launch, const Operand& flags,
                      const std::function<void()>& before_news) {
  Lock lock(mutex_);
  std::optional<Clock> news = RaceWatch::NewsIn(flags, launch->clock);
  // The host may have set the flag, after all that it has learnt.
  if (flags.allocation->host_may_use() && launch->clock.epoch() < epoch_) {
    if (!news) news.emplace();
    news->Join(Clock(epoch_));
  }
  if (!news) return;
  lock.unlock();
  before_news();
  lock.lock();
  launch->clock.Join(*news);
}

void Machine::AwaitChange(const Event& launch, std::string_view line,
                          const std::function<bool()>& has_changed) {
  // A write of the host's wakes nobody. But a thread that keeps looking would prevent the proof of
  // a deadlock, so after these looks that is left to LookAtWaitingLaunches().
  constexpr int kLooks = 500;
  constexpr std::chrono::microseconds kPause{100};
  Lock lock(mutex_);
  WaitingLaunch& own =
      waiting_launches_[launch->launch.number] = {launch->launch.site, line, nullptr};
  if (!has_changed) {
    changed_.wait_for(lock, kPause);
    return;
  }
  own.has_changed = &has_changed;
  for (int looks = 0; looks < kLooks && !changed_.wait_for(lock, kPause, has_changed);) ++looks;
  if (!has_changed()) {
    own.has_parked = true;
    changed_.notify_all();
    changed_.wait(lock, has_changed);
  }
  own.has_changed = nullptr;
  own.has_parked = false;
}

void Machine::WakeLaunches() {
  const auto may_go_on = [](const auto& entry) {
    return entry.second.has_changed != nullptr && (*entry.second.has_changed)();
  };
  if (std::ranges::any_of(waiting_launches_, may_go_on)) changed_.notify_all();
}

void Machine::LookAtWaitingLaunches() {
  const std::scoped_lock lock(mutex_);
  WakeLaunches();
}

bool Machine::HasBegun(const Event& event) {
  const std::scoped_lock lock(mutex_);
  return event->has_ended || event->command.kind == Command::Kind::kLaunch;
}

bool Machine::LearnFromLaunch(const Event& event) {
  const std::scoped_lock lock(mutex_);
  if (event->has_ended || event->command.kind != Command::Kind::kLaunch) return false;
  Learn(event->clock.UpTo(EarlyTick(*event)));
  return true;
}

}  // namespace ranktest::internal::gpu
