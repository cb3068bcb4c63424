// Cases of several runs: schedules, sweeps and stages.

#include "tests/tools/subject.h"

namespace outside::series {
namespace {

class Series : public EachLauncher {};
ON_EACH_LAUNCHER(Series);

TEST_P(Series, ASweepNamesTheCallsAtWhichRecoveryFails) {
  const Result result = RunCases(FEATURE_SUBJECT, "Swept.*", {"--ranktest_jobs=2"});
  EXPECT_TRUE(result["Swept.Recovers/ws2"].passed()) << result.output;
  EXPECT_EQ(result["Swept.Recovers/ws2"].properties.at("ranktest_swept_calls"), "3");
  ExpectInOrder(result["Swept.FailsAtTwoCalls/ws2"].text,
                {"FreezeRank(1, AtEachCall()) fails at calls 2,4 of 5. At call 2:", "Rerun: ",
                 "--ranktest_at_call=2"});
  ExpectInOrder(result["Swept.HasNoCall/ws2"].text, {"never fired"});
  ExpectInOrder(result["Swept.IsTooLong/ws2"].text, {"more than 200 runs"});
  for (const int call : {2, 3}) {
    const Result one =
        RunCases(FEATURE_SUBJECT, "Swept.Fails*", {"--ranktest_at_call=" + std::to_string(call)});
    EXPECT_EQ(one.only().passed(), call == 3);
  }
}

TEST_P(Series, StagesRestartWithOneFolderAndOneVerdict) {
  const Result result =
      RunCases(FEATURE_SUBJECT, "Staged.SharesItsFolder:Staged.F*:Staged.E*", {"--ranktest_reuse"});
  EXPECT_TRUE(result["Staged.SharesItsFolder/ws3to1to2"].passed()) << result.output;
  EXPECT_TRUE(result["Staged.ExpectsIt/ws2to1"].passed()) << result.output;
  const Case& failed = result["Staged.FailsInTheMiddle/ws2to1to2"];
  ExpectFailure(failed, "assertion", "0");
  ExpectInOrder(failed.text, {"In stage 1, on 1 rank:"});
  EXPECT_EQ(failed.properties.at("ranktest_stage"), "1");
}

TEST_P(Series, ExplorationNeedsNoLibtorchAndHasADeadline) {
  const Result result = RunCases(FEATURE_SUBJECT, "Explored.*");
  ExpectFailure(result["Explored.Races/ws2"], "assertion", "1");
  EXPECT_EQ(result["Explored.Races/ws2"].properties.at("ranktest_schedule"), "v2-behind0");
  EXPECT_EQ(result["Explored.StillTimesOut/ws2"].cause, "timeout");
}

TEST(ExploredFiles, EachRaceBetweenALookAndAnActFailsAndItsTokenReplaysIt) {
  const Result result = Execute({FEATURE_SUBJECT, "--gtest_filter=Files.*/racy"});
  ASSERT_EQ(result.cases.size(), 5);
  for (const auto& [name, failed] : result.cases) {
    ASSERT_EQ(failed.cause, "assertion") << name;
    ExpectInOrder(failed.text, {"Schedule v2-", "ran ahead of", "the file \""});
    const std::string filter = "--gtest_filter=" + name;
    const auto replay = [&](const std::string& token) {
      return Execute({FEATURE_SUBJECT, filter, "--ranktest_schedule=" + token});
    };
    EXPECT_EQ(replay(failed.properties.at("ranktest_schedule")).only().ranks, failed.ranks) << name;
    // A token from before there were points at files still means what it did.
    ExpectAllPassed(replay("v1-random7"), 1);
  }
}

TEST(ExploredFiles, TheMendedTwinsPass) {
  ExpectAllPassed(Execute({FEATURE_SUBJECT, "--gtest_filter=Files.*/mended"}), 5);
}

}  // namespace
}  // namespace outside::series
