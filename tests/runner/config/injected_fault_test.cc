#include "harness/runner/config/injected_fault.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

TEST(Jitter, DependsOnTheSeedAndTheRank) {
  const auto delays = [](std::uint64_t seed, int rank) {
    std::vector<std::chrono::microseconds> all;
    for (std::uint64_t call = 1; call <= 50; ++call)
      all.push_back(JitterDelay(seed, rank, call, Moment::kBeforeCall));
    return all;
  };
  EXPECT_EQ(delays(1, 0), delays(1, 0));
  EXPECT_NE(delays(1, 0), delays(2, 0));
  EXPECT_NE(delays(1, 0), delays(1, 1));
}

}  // namespace
}  // namespace ranktest::internal
