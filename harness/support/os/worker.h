// Runs jobs one after the other, on a thread that exists only while there are any. So an idle
// worker keeps no process from being forked, and is no leak at its exit.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace ranktest::internal {

// Thread-safe. Its jobs go on after it has gone.
class Worker {
 public:
  // The job must not throw.
  void Post(std::function<void()> job);
  // False if jobs are left by then.
  bool AwaitIdle(std::chrono::milliseconds patience);

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable idle;
    std::deque<std::function<void()>> jobs;
    bool has_thread = false;
  };

  static void Serve(const std::shared_ptr<State>& state);

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace ranktest::internal
