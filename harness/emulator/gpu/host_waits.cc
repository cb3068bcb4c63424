// The part of the machine through which the host learns of the end of work.

#include <algorithm>
#include <utility>

#include "harness/emulator/gpu/machine.h"

namespace ranktest::internal::gpu {
namespace {

// A host function does not know of its own end.
Tick Before(Tick tick, const Node* host_function) {
  if (host_function != nullptr && tick.stream == host_function->launch.tick.stream) --tick.count;
  return tick;
}

}  // namespace

void Machine::Need(const Event& event) {
  Scheduler::Need(event, [this](Node& node) {
    if (node.command.on_needed) node.command.on_needed();
    if (node.command.kind == Command::Kind::kHostFunction && needed_host_functions_++ == 0)
      changed_.notify_all();
  });
}

void Machine::Block(Lock& lock, const Event& needed, std::string_view op, const Limits& limits,
                    const std::function<bool()>& is_over) {
  if (is_over()) return;
  // The wait may never end.
  races_.guards().ReportSingleReads();
  // A wait with a timeout may be followed by an abort.
  if (!limits.timeout || !host_functions_.empty()) Need(needed);
  const auto deadline =
      std::chrono::steady_clock::now() + limits.timeout.value_or(std::chrono::milliseconds());
  WakeLaunches();
  const GpuWait plain{std::string(op), observer_->CallerSite(), kNoHostFunction,
                      limits.may_give_way};
  const auto describe = [&] {
    GpuWait now = plain;
    if (!host_functions_.empty()) now.host_function = host_functions_.begin()->second;
    for (const auto& [number, launch] : waiting_launches_) {
      if (!launch.has_parked || now.waiting_launch) continue;
      now.waiting_launch = launch.site;
      now.line = launch.line;
    }
    for (const auto& [awaited, name] : loadings_) {
      if (!gpu::HasEnded(awaited) && now.loading.empty()) now.loading = name;
    }
    return now;
  };
  GpuWait wait;
  const auto has_news = [&] { return is_over() || wait != describe(); };
  while (!is_over()) {
    wait = describe();
    const std::shared_ptr<void> waiting = observer_->BeginWait(GpuWait(wait));
    if (!limits.timeout) {
      changed_.wait(lock, has_news);
    } else if (!changed_.wait_until(lock, deadline, has_news)) {
      return;
    }
  }
}

bool Machine::MayTell(Lock& lock, const Clock& clock, int site, const Node* host_function) {
  Holdback::Question question{
      site, host_function != nullptr ? host_function->launch.tick : Tick(), {}};
  for (const Tick& tick : clock.ticks()) {
    if (Before(tick, host_function).is_known_to_host()) continue;
    if (!question.news.stream) question.news = tick;
    question.launching_threads.push_back(tick.stream->launching_thread);
  }
  if (!question.news.stream) return true;
  lock.unlock();
  const bool may = holdback_.MayTell(question);
  lock.lock();
  return may;
}

void Machine::Hold(Lock& lock, const std::function<bool()>& may_go_on) {
  std::shared_ptr<void> held;
  while (!may_go_on()) {
    if (!held) held = observer_->BeginHold();
    changed_.wait_for(lock, std::chrono::milliseconds(1));
  }
}

void Machine::Learn(const Clock& clock, const Node* host_function) {
  ++epoch_;
  std::vector<Tick> news;
  for (const Tick& tick : clock.ticks()) news.push_back(Before(tick, host_function));
  while (!news.empty()) {
    const Tick tick = std::move(news.back());
    news.pop_back();
    if (tick.is_known_to_host()) continue;
    tick.stream->Learn(tick.count, epoch_, scheduler_.OldestEpoch(epoch_));
    races_.OnLearnt(*tick.stream);
    std::ranges::move(tick.stream->TakeInherited(tick.count), std::back_inserter(news));
  }
}

// It may tell the host to go on. So once it has begun, the host knows all that came before.
void Machine::PostHostFunction(const Event& node) {
  host_function_workers_[node->launch.tick.stream->info.gpu].Post([this, node] {
    Lock lock(mutex_);
    Hold(lock, [&] {
      return needed_host_functions_ > 0 || !holdback_.HasOtherThreads() ||
             MayTell(lock, node->clock, node->launch.site, node.get());
    });
    Learn(node->clock, node.get());
    lock.unlock();
    RunLate(node);
  });
}

bool Machine::Tell(Lock& lock, const Event& event, bool is_news) {
  if (is_news) Learn(event->clock);
  holdback_.SetAsking(false);
  std::erase_if(errors_, [](const auto& entry) { return entry.second.is_seen->load(); });
  std::exception_ptr thrown;
  bool looks_done = true;
  for (const auto& [tick, error] : errors_) {
    if (!tick.is_known_to_host()) continue;
    if (!error.thrown) {
      looks_done = false;
    } else if (!thrown && !error.is_seen->exchange(true)) {
      thrown = error.thrown;
    }
  }
  const std::shared_ptr<Observer> observer = observer_;
  lock.unlock();
  if (is_news && event->last_call != 0) observer->AfterCall(event->last_call);
  if (thrown) std::rethrow_exception(thrown);
  return looks_done;
}

void Machine::AwaitLoading(int gpu, std::string_view name, std::string_view op) {
  Lock lock(mutex_);
  const Event all = BeginLoading(gpu, name);
  Block(lock, all, op, {}, [&] { return gpu::HasEnded(all); });
}

void Machine::HostWaits(const Event& event, std::string_view op) {
  Lock lock(mutex_);
  const bool is_news = !IsKnownToHost(event);
  if (is_news) {
    Block(lock, event, op, {}, [&] { return event->has_ended; });
    if (holdback_.HasOtherThreads()) {
      holdback_.SetAsking(true);
      Hold(lock, [&, site = observer_->CallerSite()] { return MayTell(lock, event->clock, site); });
    }
  }
  Tell(lock, event, is_news);
}

bool Machine::Query(const Event& event) {
  Lock lock(mutex_);
  if (IsKnownToHost(event)) return Tell(lock, event, false);
  holdback_.SetAsking(true);
  Need(event);
  const int site = observer_->CallerSite();
  if (!refused_sites_.insert(site).second && event->has_ended &&
      (!holdback_.HasOtherThreads() || MayTell(lock, event->clock, site))) {
    refused_sites_.erase(site);
    return Tell(lock, event, true);
  }
  const std::shared_ptr<Observer> observer = observer_;
  lock.unlock();
  observer->AfterPoll();
  return false;
}

bool Machine::AwaitEnd(const Event& event, std::string_view op, const Limits& limits) {
  Lock lock(mutex_);
  Block(lock, event, op, limits, [&, given = ways_given_] {
    return gpu::HasEnded(event) || (limits.may_give_way && ways_given_ != given);
  });
  return gpu::HasEnded(event);
}

bool Machine::HasEnded(const Event& event) {
  const std::scoped_lock lock(mutex_);
  return gpu::HasEnded(event);
}

void Machine::GiveWay() {
  const std::scoped_lock lock(mutex_);
  ++ways_given_;
  changed_.notify_all();
}

}  // namespace ranktest::internal::gpu
