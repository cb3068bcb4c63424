// Injected faults and expected failures.
#include <gmock/gmock.h>

#include "tests/tools/subject.h"

namespace outside {
namespace {

using testing::HasSubstr;

class Faults : public EachLauncher {};
ON_EACH_LAUNCHER(Faults);

TEST_P(Faults, SurvivorsPass) {
  for (const char* check : {"--ranktest_check=on", "--ranktest_check=off"}) {
    ExpectAllPassed(RunCases(FEATURE_SUBJECT, "Survived.*", {check}), 4);
  }
}

TEST_P(Faults, AnInjectedFaultExcusesNothingElse) {
  const Result result = RunCases(FEATURE_SUBJECT, "Faulty.*");
  ExpectFailure(result["Faulty.NeverFires/ws2"], "misuse", "1");
  EXPECT_THAT(result["Faulty.NeverFires/ws2"].text,
              HasSubstr("KillRank(1, AtCall(2)) never fired"));
  ExpectFailure(result["Faulty.AnotherDies/ws3"], "crash", "2");
  ExpectFailure(result["Faulty.VictimFailsFirst/ws2"], "assertion", "1");
  ExpectFailure(result["Faulty.SurvivorsDisagree/ws4"], "divergence", "3");
  EXPECT_TRUE(result["Faulty.RankIsMissing/ws2"].skipped);
  EXPECT_THAT(result.output, HasSubstr("KillRank(5, AtCall(1)) needs more than 2 ranks."));
}

TEST_P(Faults, AnExpectedFailureMustHappenAndMatch) {
  const Result result = RunCases(FEATURE_SUBJECT, "Expected.*");
  EXPECT_TRUE(result["Expected.Matches/ws2"].passed()) << result.output;
  ExpectFailure(result["Expected.Passes/ws2"], "assertion", "0,1");
  EXPECT_THAT(result["Expected.Passes/ws2"].text, HasSubstr("and it passed"));
  ExpectInOrder(result["Expected.OnlyInOutputAndName/ws2"].text,
                {"This happened instead", "something else"});
}

TEST_P(Faults, AnExpectedFailureExcusesOnlyAssertionsAndWhatFollowsFromIt) {
  const Result result = RunCases(FEATURE_SUBJECT, "Beside.*");
  ExpectFailure(result["Beside.ACrash/ws3"], "crash", "1");
  ExpectInOrder(result["Beside.ACrash/ws3"].text,
                {"does not follow from that", "rank 1 died of SIGABRT"});
  ExpectFailure(result["Beside.AnExit/ws3"], "exit", "1");
  ExpectFailure(result["Beside.AHang/ws3"], "timeout", "1");
  ExpectFailure(result["Beside.ACrashAtExit/ws3"], "crash", "1");
  ExpectFailure(result["Beside.ADivergence/ws3"], "divergence", "1");
  ExpectFailure(result["Beside.ASkip/ws3"], "skip", "1");
  EXPECT_TRUE(result["Beside.AComparisonThatItLeavesOut/ws3"].passed()) << result.output;
  EXPECT_TRUE(result["Beside.AnotherAssertion/ws3"].passed()) << result.output;
  EXPECT_TRUE(result["Beside.PeersThatWaitForIt/ws3"].passed()) << result.output;
}

TEST(ExpectedFailures, AreFoundInWhatTheReportWouldCut) {
  ExpectAllPassed(Execute({FEATURE_SUBJECT, "--gtest_filter=Uncut.*:-*PastTheLimit"}), 2);
  if (UNDER_SANITIZER) return;  // 100 MiB would take minutes.
  ExpectAllPassed(Execute({FEATURE_SUBJECT, "--gtest_filter=Uncut.PastTheLimit"}), 1);
}

TEST_P(Faults, TheRerunLineCarriesTheSeedOfTheJitter) {
  const Case failed =
      RunCases(FEATURE_SUBJECT, "Faulty.VictimFailsFirst", {"--ranktest_jitter=random"}).only();
  ExpectInOrder(failed.text,
                {"Rerun: ", " --ranktest_jitter=" + failed.properties.at("ranktest_jitter")});
}

}  // namespace
}  // namespace outside
