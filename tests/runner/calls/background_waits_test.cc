#include "harness/runner/calls/background_waits.h"

#include <condition_variable>
#include <future>
#include <vector>

#include <gtest/gtest.h>

namespace ranktest::internal {
namespace {

// As a transfer of Gloo's: it completes only within a wait, which can be interrupted.
class FakeTransfer : public std::enable_shared_from_this<FakeTransfer> {
 public:
  void AddTo(BackgroundWaits& waits, int tag, std::uint64_t call) {
    const auto self = shared_from_this();
    waits.Add({CallKind::kRecv, 0, tag}, call,
              {[self] { return self->Wait(); }, [self] { self->Set(self->interrupted_); }});
  }

  void ArriveAndComplete() {
    Set(arrived_);
    completed_.get_future().wait();
  }

  static inline std::atomic<int> waiting{0};
  static inline std::atomic<bool> too_many{false};

 private:
  bool Wait() {
    if (++waiting > 3) too_many = true;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return arrived_ || interrupted_; });
    --waiting;
    if (std::exchange(interrupted_, false)) return false;
    completed_.set_value();
    return true;
  }

  void Set(bool& flag) {
    const std::scoped_lock lock(mutex_);
    flag = true;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool arrived_ = false;
  bool interrupted_ = false;
  std::promise<void> completed_;
};

TEST(BackgroundWaits, CompleteEachRouteInOrderWithFewThreads) {
  constexpr int kRoutes = 20;
  const auto waits = std::make_shared<BackgroundWaits>(3);
  std::vector<std::shared_ptr<FakeTransfer>> transfers(std::size_t{2} * kRoutes);
  // The later of a route comes first, and must not hold the earlier one up.
  for (std::size_t call = transfers.size(); call-- > 0;)
    (transfers[call] = std::make_shared<FakeTransfer>())
        ->AddTo(*waits, static_cast<int>(call % kRoutes), call);
  for (const auto& transfer : transfers) transfer->ArriveAndComplete();
  EXPECT_FALSE(FakeTransfer::too_many);
}

}  // namespace
}  // namespace ranktest::internal
