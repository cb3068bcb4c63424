#include "harness/runner/supervisor/rank_output.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

TEST(RankOutput, AReportLeavesOutTheLineThatGlooPrintsOnConnecting) {
  const std::string greeting =
      "[Gloo] Rank 0 is connected to 1 peer ranks. Expected number of connected peer ranks is : "
      "1\n";
  const Settings settings;
  CaseSpec spec;
  spec.world_size = 2;
  RankOutput output(settings, spec, "case");
  output.Add(0, Printed{"first\n\n" + greeting + "[Gloo] Rank 0 is mine\nno end"});
  output.Add(1, Printed{greeting + greeting});
  CaseRecord record;
  output.Close(record);
  EXPECT_THAT(record.output,
              testing::ElementsAre(testing::Pair(0, "first\n\n[Gloo] Rank 0 is mine\nno end")));
}

}  // namespace
}  // namespace ranktest::internal
