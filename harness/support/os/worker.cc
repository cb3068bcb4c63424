#include "harness/support/os/worker.h"

#include <thread>
#include <utility>

namespace ranktest::internal {

void Worker::Post(std::function<void()> job) {
  const std::scoped_lock lock(state_->mutex);
  if (!state_->has_thread) std::thread(Serve, state_).detach();
  state_->has_thread = true;
  state_->jobs.push_back(std::move(job));
}

void Worker::Serve(const std::shared_ptr<State>& state) {
  std::unique_lock lock(state->mutex);
  while (!state->jobs.empty()) {
    std::function<void()> job = std::move(state->jobs.front());
    state->jobs.pop_front();
    lock.unlock();
    std::exchange(job, {})();
    lock.lock();
  }
  state->has_thread = false;
  state->idle.notify_all();
}

bool Worker::AwaitIdle(std::chrono::milliseconds patience) {
  std::unique_lock lock(state_->mutex);
  return state_->idle.wait_for(lock, patience, [this] { return !state_->has_thread; });
}

}  // namespace ranktest::internal
