// Built once for each sanitizer, and once for coverage.

#include <sanitizer/common_interface_defs.h>

#include <climits>
#include <csignal>
#include <thread>

#include <ranktest/ranktest.h>

#include "tests/subjects/mishaps.h"

namespace {

using ranktest::Rank;

[[gnu::noinline]] int OnlyOnRankOne() { return Rank(); }

DIST_TEST(Tools, Clean) {
  if (Rank() == 1) {
    EXPECT_EQ(OnlyOnRankOne(), 1);
  }
  ranktest::Barrier();
}

DIST_TEST(Tools, UsesAfterFree) {
  volatile int* volatile number = new int(1);
  delete number;
  if (Rank() == 1) *number = 2;
}

#ifdef __SANITIZE_ADDRESS__
DIST_TEST(Tools, HangsInItsReport) {
  __sanitizer_set_death_callback([] { SleepForEver(); });
  if (Rank() == 1) std::raise(SIGSEGV);
  ranktest::Barrier();
}
#endif

DIST_TEST(Tools, Leaks) {
  for (int i = 0; i < 100 * Rank(); ++i) {
    [[maybe_unused]] int* volatile lost = new int(i);
  }
}

DIST_TEST(Tools, Overflows) {
  volatile int number = INT_MAX;
  number = number + Rank();
}

DIST_TEST(Tools, Races) {
  static volatile int shared = 0;
  if (Rank() == 0) return;
  // Relaxed, so that it orders the writes without hiding the race.
  std::atomic<bool> written{false};
  std::thread other([&] {
    shared = 1;
    written.store(true, std::memory_order_relaxed);
  });
  while (!written.load(std::memory_order_relaxed)) std::this_thread::yield();
  shared = shared + 1;
  other.join();
}

}  // namespace
