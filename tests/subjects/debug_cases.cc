// Cases to be debugged. They are built without optimisation.
#include <cstdio>
#include <cstdlib>

#include <ranktest/ranktest.h>

#include "tests/subjects/mishaps.h"

namespace {

using ranktest::Barrier;
using ranktest::Rank;

DIST_TEST(Debugged, Passes, WorldSizes(3), Timeout(1ms)) {
  const int tens = 10 * Rank();  // <first>
  Barrier();                     // <barrier>
  EXPECT_EQ(tens % 10, 0);       // <after>
}

DIST_TEST(Debugged, Sleeps) {
  std::printf("rank %d sleeps\n", Rank());
  if (Rank() == 1) SleepForEver();
  Barrier();
}

DIST_TEST(Debugged, Asserts) {
  const int own = 40 + Rank();
  ASSERT_EQ(own, 40);  // <assert>
  Barrier();
}

DIST_TEST(Debugged, Crashes) {
  if (Rank() == 1) std::abort();  // <crash>
  Barrier();
}

void Throw(int depth) {
  if (depth > 0) throw std::runtime_error("too deep");  // <throw>
}

DIST_TEST(Debugged, Throws) {
  EXPECT_ANY_THROW(Throw(1));
  Throw(7 * Rank());
  Barrier();
}

DIST_TEST(Debugged, Races) {
  const auto file = ranktest::SharedDir() / "file";
  if (Rank() == 0) std::filesystem::create_directory(file);
  ASSERT_TRUE(std::filesystem::exists(file));  // <race>
}

DIST_TEST(Debugged, Deadlocks) {
  if (Rank() == 0) Barrier();  // <deadlock>
}

DIST_TEST(Wrapped, ShowsVariable) {
  const char* const value = std::getenv("WRAPPED");
  RecordProperty("wrapped", value == nullptr ? "no" : value);
}

DIST_TEST(Wrapped, ReadsFreedMemory) {
  volatile int* volatile number = new int(1);
  delete number;
  [[maybe_unused]] const volatile int copy = Rank() == 1 ? *number : 0;
}

}  // namespace
