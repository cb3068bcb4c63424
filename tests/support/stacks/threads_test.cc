#include "harness/support/stacks/threads.h"

#include <sys/epoll.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include <gtest/gtest.h>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {
namespace {

// A thread that sleeps, and an epoll loop that may wake it at each turn, as Gloo's does.
class Sleeper {
 public:
  explicit Sleeper(bool woken_each_turn)
      : loop_([this, woken_each_turn] {
          const Descriptor poll(epoll_create1(EPOLL_CLOEXEC));
          for (epoll_event event{}; !done_; epoll_wait(poll.get(), &event, 1, 10)) {
            if (woken_each_turn) turn_.notify_all();
          }
          const std::scoped_lock lock(mutex_);
          turn_.notify_all();
        }),
        sleeper_([this] {
          std::unique_lock lock(mutex_);
          turn_.wait(lock, [this] { return done_.load(); });
        }) {}
  ~Sleeper() { done_ = true; }

 private:
  std::atomic<bool> done_ = false;
  std::mutex mutex_;
  std::condition_variable turn_;
  std::jthread loop_;
  std::jthread sleeper_;
};

bool Parked(const std::vector<int>& earlier) {
  return AllThreadsParked(std::chrono::steady_clock::now(),
                          [&](const ThreadState& thread) {
                            return thread.in_epoll || std::ranges::count(earlier, thread.id) > 0;
                          })
      .has_value();
}

TEST(Threads, OneThatAPollingLoopWakesIsNotParked) {
  // ThreadSanitizer starts its own thread along with the first.
  std::jthread([] {}).join();
  const std::vector<int> earlier = ThreadIds();
  {
    const Sleeper left_alone(false);
    while (!Parked(earlier)) std::this_thread::yield();
  }
  const Sleeper woken(true);
  for (int look = 0; look < 20; ++look) EXPECT_FALSE(Parked(earlier));
}

}  // namespace
}  // namespace ranktest::internal
