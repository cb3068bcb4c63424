#include "harness/runner/config/schedule.h"

#include <gmock/gmock.h>

#include "harness/runner/config/settings.h"

namespace ranktest::internal::schedules {
namespace {

std::vector<int> OrderOfRanks(const Schedule& schedule, std::uint64_t nth = 0) {
  std::vector<int> ranks{0, 1, 2};
  std::ranges::sort(ranks, std::greater(),
                    [&](int rank) { return Priority(schedule, rank, 0, nth); });
  return ranks;
}

TEST(Schedules, TheExtremesComeFirst) {
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(OrderOfRanks(NthSchedule(2 * rank, 3, 0)).front(), rank);
    EXPECT_EQ(OrderOfRanks(NthSchedule(2 * rank + 1, 3, 0)).back(), rank);
  }
}

TEST(Schedules, RandomOnesBringEveryOrderAndChangeIt) {
  std::set<std::vector<int>> orders;
  std::set<std::vector<int>> of_one;
  for (int n = 6; n < 100; ++n) {
    orders.insert(OrderOfRanks(NthSchedule(n, 3, 0)));
    of_one.insert(OrderOfRanks(NthSchedule(6, 3, 0), static_cast<std::uint64_t>(n)));
  }
  EXPECT_EQ(orders.size(), 6);
  EXPECT_GT(of_one.size(), 3);
  EXPECT_NE(NthSchedule(6, 3, 0), NthSchedule(6, 3, 1));
}

TEST(Schedules, OnePausesWithinEachStepBetweenFiles) {
  std::vector<std::string> tokens;
  for (int n = 4; n < 9; ++n) tokens.push_back(TokenOf(NthSchedule(n, 2, 0, 3)));
  EXPECT_THAT(tokens, testing::ElementsAre("v2-paused1", "v2-random5", "v2-paused2", "v2-random7",
                                           "v2-random8"));
}

TEST(Schedules, ATokenNamesOneForGood) {
  for (int n = 0; n < 9; ++n)
    EXPECT_EQ(ParseSchedule(TokenOf(NthSchedule(n, 3, 5, 2))), NthSchedule(n, 3, 5, 2));
  EXPECT_EQ(TokenOf(ParseSchedule("v1-ahead1")), "v1-ahead1");
  EXPECT_FALSE(HoldsAtFiles(ParseSchedule("v1-ahead1")));
  EXPECT_EQ(ParseSchedule("V2-Behind2"), NthSchedule(5, 3, 0));
  EXPECT_EQ(Priority(ParseSchedule("v1-random7"), 1, 2, 30), 4220013636U);
  for (const char* bad : {"v3-ahead0", "v1-paused1", "v1-ahead", "v1-ahead-1", "ahead0"})
    EXPECT_THROW(ParseSchedule(bad), UsageError) << bad;
}

}  // namespace
}  // namespace ranktest::internal::schedules
