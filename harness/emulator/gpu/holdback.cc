#include "harness/emulator/gpu/holdback.h"

#include <algorithm>

#include "harness/support/stacks/threads.h"

namespace ranktest::internal::gpu {
namespace {

// Each answer at a line is held for half of what the line has left.
constexpr std::chrono::milliseconds kBudgetOfALine{600};

}  // namespace

void Holdback::BeginCase(Duration budget) {
  static std::atomic<std::uint64_t> generations{0};
  const std::scoped_lock lock(mutex_);
  generation_ = ++generations;
  budget_ = budget;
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
  return budget_ > Duration::zero() && threads_.size() > threads_.count(ThisThread());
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
  lock.lock();

  const auto now = std::chrono::steady_clock::now();
  const std::pair key(own, question.news.stream->number);
  Hold& hold = holds_.try_emplace(key, Hold{now, question.news}).first->second;
  // Another thread has waited for that work by itself, so holding it back has cost nothing.
  if (hold.news.is_known_to_host()) hold = {now, question.news};
  const Duration held = now - hold.since;
  Duration& spent = spent_[question.site];
  const Duration patience = std::min(budget_, (kBudgetOfALine - spent) / 2);
  if (is_of_use && held + std::chrono::milliseconds(1) < patience) return false;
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
