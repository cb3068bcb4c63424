// Injected faults and expected failures, without libtorch.
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include <ranktest/ranktest.h>

#include "tests/subjects/mishaps.h"

namespace {

using ranktest::Barrier;
using ranktest::Rank;

void TwoBarriers() {
  Barrier();
  if (Rank() == 1) testing::Test::RecordProperty("before", "reached");
  Barrier();
  EXPECT_NE(Rank(), 1) << "it has survived";
  EXPECT_SAME_ON_ALL_RANKS(7);
}

DIST_TEST(Survived, Kill, WorldSizes(3), KillRank(1, AtCall(2))) { TwoBarriers(); }
DIST_TEST(Survived, Freeze, WorldSizes(3), FreezeRank(1, AtCall(2))) { TwoBarriers(); }
DIST_TEST(Survived, Several, WorldSizes(4), KillRank(1, AtCall(2)), FreezeRank(0, AtCall(2)),
          KillRank(3, AtCall(1))) {
  TwoBarriers();
}

DIST_TEST(Survived, Delay, DelayRank(1, AtCall(2), 100ms)) {
  Barrier();
  const auto start = std::chrono::steady_clock::now();
  Barrier();
  // Another rank may have read the clock when the delay was already under way.
  if (Rank() != 1) return;
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(100));
}

DIST_TEST(Faulty, NeverFires, KillRank(1, AtCall(2))) { Barrier(); }

DIST_TEST(Faulty, AnotherDies, WorldSizes(3), KillRank(1, AtCall(1))) {
  Barrier();
  if (Rank() == 2) std::abort();
}

DIST_TEST(Faulty, VictimFailsFirst, KillRank(1, AtCall(1))) {
  EXPECT_EQ(Rank(), 0);
  Barrier();
}

DIST_TEST(Faulty, SurvivorsDisagree, WorldSizes(4), KillRank(1, AtCall(1))) {
  Barrier();
  EXPECT_SAME_ON_ALL_RANKS(Rank() == 3);
}

DIST_TEST(Faulty, RankIsMissing, KillRank(5, AtCall(1))) { Barrier(); }

DIST_TEST(Expected, Matches, ExpectFailure("Deadlock: rank 0 .* rank 1")) {
  if (Rank() == 0) Barrier();
}
// Rank 0 fails as it is to, and goes on.
class Beside : public testing::Test {
 protected:
  static ranktest::Options DistOptions() {
    return {ranktest::WorldSizes(3), ranktest::ExpectFailure("wanted")};
  }
  void SetUp() override {
    EXPECT_NE(Rank(), 0) << "wanted";
    Barrier();
  }
};
DIST_TEST_F(Beside, ACrash) {
  if (Rank() == 1) std::abort();
}
DIST_TEST_F(Beside, AnExit) {
  if (Rank() == 1) std::exit(0);
}
DIST_TEST_F(Beside, AHang, Timeout(1s)) {
  if (Rank() == 1) SleepForEver();
}
DIST_TEST_F(Beside, ACrashAtExit) {
  if (Rank() == 1) std::atexit(std::abort);
}
DIST_TEST_F(Beside, AnotherAssertion) { ASSERT_NE(Rank(), 1); }
DIST_TEST_F(Beside, ADivergence) { EXPECT_SAME_ON_ALL_RANKS(Rank() == 1); }
DIST_TEST_F(Beside, ASkip) {
  if (Rank() == 1) GTEST_SKIP();
}
DIST_TEST_F(Beside, AComparisonThatItLeavesOut) {
  if (Rank() != 0) EXPECT_SAME_ON_ALL_RANKS(1);
}
DIST_TEST_F(Beside, PeersThatWaitForIt) {
  if (Rank() != 0) Barrier();
}

DIST_TEST(Uncut, AmongMany, ExpectFailure("^On ranks 0-1:.*item 250;")) {
  for (int i = 0; i < 500; ++i) ADD_FAILURE() << "item " << i << ";";
}
DIST_TEST(Uncut, PastTheLimit, WorldSizes(1), ExpectFailure("item 90;")) {
  for (int i = 0; i < 100; ++i) ADD_FAILURE() << std::string(1 << 20, '.') << "item " << i << ";";
}
DIST_TEST(Uncut, InTheMiddleOfAMessage, ExpectFailure("needle")) {
  ADD_FAILURE() << std::string(100'000, '.') << "needle" << std::string(100'000, '.');
}

DIST_TEST(Expected, Passes, ExpectFailure("anything")) {}
DIST_TEST(Expected, OnlyInOutputAndName, ExpectFailure("OnlyInOutput")) {
  std::puts("OnlyInOutput");
  EXPECT_EQ(Rank(), 0) << "something else";
}

}  // namespace
