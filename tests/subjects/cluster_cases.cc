// Cases that show where their ranks are.
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>

#include <ranktest/ranktest.h>

#include "tests/subjects/mishaps.h"

namespace {

using ranktest::Barrier;
using ranktest::Rank;

TEST(Placed, Plain) { std::puts("the plain test runs"); }

DIST_TEST(Placed, Shows) {
  std::ofstream(ranktest::SharedDir() / std::to_string(Rank())) << "x";
  Barrier();
  const auto neighbours =
      std::distance(std::filesystem::directory_iterator(ranktest::SharedDir()), {});
  RecordProperty("place", "node " + std::to_string(ranktest::NodeRank()) + ", " +
                              std::to_string(ranktest::LocalRank()) + " of " +
                              std::to_string(ranktest::LocalWorldSize()) + ", sees " +
                              std::to_string(neighbours));
}

DIST_TEST(Placed, Smaller, WorldSizes(1)) { EXPECT_EQ(ranktest::WorldSize(), 1); }
DIST_TEST(Placed, Larger, WorldSizes(9)) {}
DIST_TEST(Placed, TwoNodes, Nodes(2)) {}
DIST_TEST(Placed, NeedsAFile, Rendezvous("file")) {}

DIST_TEST(Lost, Before) {}
DIST_TEST(Lost, During) {
  std::puts("in mid-case");
  SleepForEver();
}
DIST_TEST(Lost, After) {}
// With a parameter, since older versions of GoogleTest run the other plain tests before all cases.
class LostPlain : public testing::TestWithParam<int> {};
TEST_P(LostPlain, After) {}
INSTANTIATE_TEST_SUITE_P(, LostPlain, testing::Values(0));

}  // namespace
