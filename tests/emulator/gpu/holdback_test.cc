#include "harness/emulator/gpu/holdback.h"

#include <sched.h>

#include <filesystem>
#include <latch>
#include <thread>

#include <gtest/gtest.h>

namespace ranktest::internal::gpu {
namespace {

// Holds one answer back, beside a thread that has launched work and shares its core with three
// more.
Holdback::Duration HoldBesideACrowd(Holdback::Duration by_the_clock) {
  Holdback holdback;
  holdback.BeginCase(by_the_clock);
  cpu_set_t one_core{};
  CPU_SET(sched_getcpu(), &one_core);
  std::latch crowded(4);
  // Named in the question, it counts also while it is parked, as on a lock of a sanitizer's.
  std::vector<int> launching(1);
  std::vector<std::jthread> threads;
  while (threads.size() < 4) {
    threads.emplace_back([&, launches = threads.empty()](const std::stop_token& stop) {
      sched_setaffinity(0, sizeof one_core, &one_core);
      if (launches) launching[0] = holdback.NoteLaunch();
      crowded.count_down();
      while (!stop.stop_requested()) {
      }
    });
  }
  crowded.wait();
  const Tick news{std::make_shared<Timeline>(1, StreamInfo{0, StreamInfo::Kind::kDefault}), 1};
  const auto start = std::chrono::steady_clock::now();
  while (!holdback.MayTell({0, news, launching}))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(holdback.HasOtherThreads(), by_the_clock > std::chrono::seconds(1));
  return std::chrono::steady_clock::now() - start;
}

// A line's first hold is 0.3 s of the other thread's time. More load only makes it longer.
TEST(Holdback, AThreadThatWaitsForACoreGetsItsTimeUpToALimit) {
  if (!std::filesystem::exists("/proc/self/schedstat")) GTEST_SKIP() << "the kernel does not tell";
  EXPECT_GT(HoldBesideACrowd(std::chrono::minutes(5)), std::chrono::milliseconds(600));
  HoldBesideACrowd(std::chrono::milliseconds(50));
}

}  // namespace
}  // namespace ranktest::internal::gpu
