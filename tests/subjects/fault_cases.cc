// Declared faults and expected failures, without libtorch.
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include <ranktest/ranktest.h>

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
DIST_TEST(Expected, Passes, ExpectFailure("anything")) {}
DIST_TEST(Expected, OnlyInOutputAndName, ExpectFailure("OnlyInOutput")) {
  std::puts("OnlyInOutput");
  EXPECT_EQ(Rank(), 0) << "something else";
}

}  // namespace
