#include "harness/runner/calls/waits.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "harness/support/os/instrumentation.h"
#include "harness/support/os/process.h"

namespace ranktest::internal {

void Waits::NoteActivity() {
  const std::scoped_lock lock(mutex_);
  NoteActivityLocked();
}

void Waits::NoteActivityLocked() {
  ++activity_;
  reads_in_a_row_ = 0;
  if (std::exchange(stuck_, false)) uplink_.Send(Resumed{});
}

void Waits::NoteStoreUse(const std::string* read) {
  const std::scoped_lock lock(mutex_);
  if (read == nullptr || *read != last_key_) reads_in_a_row_ = 0;
  if (read == nullptr) return;
  last_key_ = *read;
  ++reads_in_a_row_;
}

void Waits::Begin(std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  NoteActivityLocked();
  awaited_.insert(call);
}

void Waits::End(std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  NoteActivityLocked();
  awaited_.erase(awaited_.find(call));
}

void Waits::BeginRunning(std::uint64_t call, bool times_out) {
  const std::scoped_lock lock(mutex_);
  NoteActivityLocked();
  running_[call] = times_out;
}

void Waits::EndRunning(std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  NoteActivityLocked();
  running_.erase(call);
}

std::shared_ptr<void> Waits::OnGpu(GpuWait wait) {
  const std::scoped_lock lock(mutex_);
  NoteActivityLocked();
  const int thread = CurrentThreadId();
  on_gpu_[thread] = std::move(wait);
  return {nullptr, [this, thread](void* /*nothing*/) {
            const std::scoped_lock again(mutex_);
            NoteActivityLocked();
            on_gpu_.erase(thread);
          }};
}

std::vector<std::uint64_t> Waits::Awaited(bool with_running) const {
  std::vector<std::uint64_t> calls(awaited_.begin(), awaited_.end());
  if (with_running) std::ranges::copy(std::views::keys(running_), std::back_inserter(calls));
  return calls;
}

void Waits::BeginBlocking() {
  const std::scoped_lock lock(mutex_);
  blocking_threads_.insert(CurrentThreadId());
}

void Waits::EndBlocking() {
  const std::scoped_lock lock(mutex_);
  blocking_threads_.erase(blocking_threads_.find(CurrentThreadId()));
}

Waits::OnStore::OnStore(Waits& waits, KeyWait key, bool endless)
    : waits_(waits), key_(std::move(key)), endless_(endless) {
  const std::scoped_lock lock(waits_.mutex_);
  waits_.NoteActivityLocked();
  waits_.on_store_[CurrentThreadId()] = this;
}

Waits::OnStore::~OnStore() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
  const std::scoped_lock lock(waits_.mutex_);
  waits_.NoteActivityLocked();
  waits_.on_store_.erase(CurrentThreadId());
}

bool Waits::OnStore::IsMissing(const std::function<std::optional<std::string>()>& find_missing) {
  std::unique_lock lock(waits_.mutex_);
  const std::uint64_t request = waits_.requests_;
  lock.unlock();
  const std::optional<std::string> missing = find_missing();
  if (!missing) return false;
  lock.lock();
  if (std::exchange(key_.key, *missing) != *missing) waits_.NoteActivityLocked();
  last_look_ = request;
  return true;
}

void Waits::ExemptPollingThread(const void* device) {
  const std::scoped_lock lock(mutex_);
  polling_devices_.insert(device);
}

void Waits::ExemptThread(int id) {
  const std::scoped_lock lock(mutex_);
  foreign_threads_.insert(id);
}

void Waits::ExemptSanitizerThread() {
  if (!UnderThreadSanitizer()) return;
  // Those of the rank's first case. By a later one, its tests may have left threads of their own.
  static const auto* const first_threads = new std::vector<int>(ThreadIds());
  const std::scoped_lock lock(mutex_);
  for (const int id : *first_threads) {
    if (id != CurrentThreadId()) foreign_threads_.insert(id);
  }
}

void Waits::DistrustRest() {
  const std::scoped_lock lock(mutex_);
  confirms_rest_ = false;
}

StacksTaken Waits::Describe() {
  const std::scoped_lock lock(mutex_);
  StacksTaken state{{}, Awaited(!on_gpu_.empty()), !on_store_.empty()};
  for (const auto& [thread, wait] : on_store_) {
    if (!wait->key_.key.empty()) state.keys.push_back(wait->key_);
  }
  if (reads_in_a_row_ > 1) state.polled_key = last_key_;
  return state;
}

Waits::Snapshot Waits::Now() {
  const std::scoped_lock lock(mutex_);
  Snapshot snapshot{activity_, Awaited(true), foreign_threads_};
  snapshot.threads.insert(blocking_threads_.begin(), blocking_threads_.end());
  for (const auto& [thread, wait] : on_store_) {
    if (wait->key_.key.empty()) continue;
    snapshot.threads.insert(thread);
    snapshot.on_store = true;
    snapshot.have_looked = snapshot.have_looked && wait->last_look_ == requests_;
  }
  return snapshot;
}

void Waits::RequestLook() {
  const std::scoped_lock lock(mutex_);
  ++requests_;
}

Waits::Exempt Waits::Exemptions() const {
  std::set<int> ids = foreign_threads_;
  for (const auto& [thread, wait] : on_store_) {
    if (wait->endless_) ids.insert(thread);
  }
  return [ids, polling = std::ssize(polling_devices_)](const ThreadState& thread) mutable {
    // A TCPStore's server wakes only threads that read a socket, and those are never parked.
    return ids.contains(thread.id) || thread.name == "pt_tcpstore_uv" ||
           (thread.in_epoll && polling-- > 0);
  };
}

std::set<int> Waits::BusyThreads() {
  std::unique_lock lock(mutex_);
  const Exempt exempt = Exemptions();
  lock.unlock();
  std::set<int> busy;
  for (const ThreadState& thread : LookAtOtherThreads()) {
    if (!exempt(thread) && thread.motion != Motion::kParked) busy.insert(thread.id);
  }
  return busy;
}

bool Waits::AllHaveLooked() const {
  return std::ranges::all_of(
      on_store_, [this](const auto& entry) { return entry.second->last_look_ == requests_; });
}

void Waits::LookAgain(std::uint64_t round) {
  const std::scoped_lock lock(mutex_);
  ++requests_;
  if (confirms_rest_) round_ = round;
}

void Waits::ReportIfStuck() {
  std::unique_lock lock(mutex_);
  if (std::exchange(activity_seen_, activity_) != activity_) return;
  const bool may_be_stuck =
      !stuck_ && !(awaited_.empty() && running_.empty() && on_store_.empty() && on_gpu_.empty());
  if ((!may_be_stuck && !round_) || !AllHaveLooked()) return;
  const Exempt exempt = Exemptions();
  lock.unlock();
  const auto parked_for = AllThreadsParked(deadline_, exempt);
  lock.lock();
  if (!parked_for || activity_ != activity_seen_) return;
  if (may_be_stuck) {
    stuck_ = true;
    Stuck stuck{Awaited(true), *parked_for};
    for (const auto& [thread, wait] : on_gpu_) stuck.gpu_waits.push_back(wait);
    stuck.times_out = std::ranges::any_of(std::views::values(running_), std::identity());
    for (const auto& [thread, wait] : on_store_) stuck.keys.push_back(wait->key_);
    uplink_.Send(std::move(stuck));
  } else if (const auto round = std::exchange(round_, std::nullopt); round && !HasChildren()) {
    uplink_.Send(StillAtRest{*round});
  }
}

}  // namespace ranktest::internal
