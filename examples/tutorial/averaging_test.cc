// The second test fails, since it finds the library's bug.
#include "averaging.h"

#include <ranktest/ranktest.h>

namespace {

DIST_TEST(Team, Averages, WorldSizes(2, 4), NoGroup()) {
  const auto rank = static_cast<float>(ranktest::Rank());
  const auto size = static_cast<float>(ranktest::WorldSize());
  Team team;
  EXPECT_EQ(team.Average({rank, 1}), (std::vector<float>{(size - 1) / 2, 1}));
}

DIST_TEST(Team, AveragesInAHurry, WorldSizes(2), NoGroup()) {
  Team team;
  EXPECT_EQ(team.AverageInAHurry({0}), std::vector<float>{0});
}

}  // namespace
