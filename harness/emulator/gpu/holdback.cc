#include "harness/emulator/gpu/holdback.h"

#include <algorithm>

#include "harness/support/stacks/threads.h"

namespace ranktest::internal::gpu {
namespace {

// Each answer at a line is held for half of what the line has left.
constexpr std::chrono::milliseconds kBudgetOfALine{600};
constexpr std::chrono::seconds kBudgetOfACase{2};

// That of the one that has waited longest since `before`, to which it adds those that are new.
Holdback::Duration LongestWaitForACore(const std::map<int, Holdback::Duration>& now,
                                       std::map<int, Holdback::Duration>& before) {
  Holdback::Duration longest{};
  for (const auto& [id, waited] : now)
    longest = std::max(longest, waited - before.try_emplace(id, waited).first->second);
  return longest;
}

}  // namespace

void Holdback::BeginCase(Duration by_the_clock) {
  static std::atomic<std::uint64_t> generations{0};
  const std::scoped_lock lock(mutex_);
  generation_ = ++generations;
  budget_ = kBudgetOfACase;
  left_by_the_clock_ = by_the_clock;
  spent_.clear();
  holds_.clear();
  threads_ = {{ThisThread(), false}};
}

// A fork changes the id, and is followed by a new case.
int Holdback::ThisThread() const {
  thread_local std::uint64_t of_generation = 0;
  thread_local int id = 0;
  if (std::exchange(of_generation, generation_) != generation_) id = CurrentThreadId();
  return id;
}

int Holdback::NoteLaunch() {
  const std::scoped_lock lock(mutex_);
  return threads_.insert_or_assign(ThisThread(), false).first->first;
}

bool Holdback::HasOtherThreads() {
  const std::scoped_lock lock(mutex_);
  return std::min(budget_, left_by_the_clock_) > Duration::zero() &&
         threads_.size() > threads_.count(ThisThread());
}

// One that is parked may be waiting for this very answer. But it may go on to use its own work.
bool Holdback::DoesAnotherGoOn(std::span<const int> others,
                               std::span<const int> launching_threads) {
  return std::ranges::any_of(others, [&](int id) {
    const std::optional<ThreadState> thread = LookAtThread(id);
    if (thread)
      return thread->motion != Motion::kParked || std::ranges::count(launching_threads, id) > 0;
    const std::scoped_lock lock(mutex_);
    threads_.erase(id);
    return false;
  });
}

bool Holdback::MayTell(const Question& question) {
  std::unique_lock lock(mutex_);
  const int own = ThisThread();
  std::vector<int> others;
  for (const auto& [id, asks] : threads_) {
    if (!asks && id != own) others.push_back(id);
  }
  // A thread that wanted the lock would look parked.
  lock.unlock();
  const bool is_of_use = DoesAnotherGoOn(others, question.launching_threads);
  std::map<int, Duration> waits_for_cores;
  for (const int id : others) waits_for_cores[id] = WaitForACoreOf(id);
  lock.lock();

  const auto now = std::chrono::steady_clock::now();
  const std::pair key(own, question.news.stream->number);
  Hold& hold = holds_.try_emplace(key, Hold{now, question.news}).first->second;
  // Another thread has waited for that work by itself, so holding it back has cost nothing.
  if (hold.news.is_known_to_host()) hold = {now, question.news};
  const Duration by_the_clock = now - hold.since;
  const Duration held =
      by_the_clock -
      std::min(by_the_clock, LongestWaitForACore(waits_for_cores, hold.waits_for_cores));
  Duration& spent = spent_[question.site];
  const Duration patience = std::min(budget_, (kBudgetOfALine - spent) / 2);
  if (is_of_use && held + std::chrono::milliseconds(1) < patience &&
      by_the_clock < left_by_the_clock_)
    return false;
  // One that asks seldom has not been waiting all that time.
  left_by_the_clock_ -= std::min(by_the_clock, patience + (by_the_clock - held));
  spent += std::min(held, patience);
  budget_ -= std::min(held, patience);
  holds_.erase(key);
  return true;
}

void Holdback::SetAsking(bool asking) {
  const std::scoped_lock lock(mutex_);
  if (const auto own = threads_.find(ThisThread()); own != threads_.end()) own->second = asking;
}

}  // namespace ranktest::internal::gpu
