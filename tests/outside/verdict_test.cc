// What becomes of a case in which a rank fails, crashes, exits, skips or hangs.

#include "tests/tools/subject.h"

namespace outside {
namespace {

using testing::HasSubstr;
using testing::Not;

class Verdicts : public EachLauncher {
 protected:
  static Case RunCase(const std::string& name, const Words& flags = {},
                      const Words& variables = {}) {
    const Result result = RunCases(CORE_SUBJECT, name, flags, variables);
    EXPECT_EQ(result.status, result.only().failures.empty() ? 0 : 1) << result.output;
    return result.only();
  }
  static std::string Line(const std::string& mark) { return Marked("verdict_cases.cc", mark); }
};
ON_EACH_LAUNCHER(Verdicts);

TEST_P(Verdicts, AnAssertionKeepsItsRankLineMessageAndOutput) {
  const Result result = RunCases(CORE_SUBJECT, "Verdict.OneRankFails");
  ExpectFailure(result.only(), "assertion", "1");
  for (const std::string& text : {result.output, result.only().text}) {
    ExpectInOrder(text,
                  {Line("one rank"), "On rank 1:", "only one", "[rank 1] hello from 1", "Rerun: "});
  }
}

TEST_P(Verdicts, EqualFailuresAreMerged) {
  const Case failed = RunCase("Verdict.AllFailAlike");
  ExpectFailure(failed, "assertion", "0,1,2,3,4,5,6,7");
  EXPECT_THAT(failed.failures, testing::ElementsAre(HasSubstr("On ranks 0-7:")));
}

TEST_P(Verdicts, PeersKeepFailuresOfTheirOwn) {
  const Case failed = RunCase("Verdict.TwoFailApart");
  ExpectFailure(failed, "assertion", "0,2");
  EXPECT_THAT(failed.failures,
              testing::UnorderedElementsAre(HasSubstr("first's own"), HasSubstr("last's own")));
}

TEST_P(Verdicts, PeersOfAFailedRankAreStoppedAndFoldedToOneLine) {
  for (const char* check : {"--ranktest_check=on", "--ranktest_check=off"}) {
    for (const char* name :
         {"AssertsWhilePeersWait", "AssertsWhilePeerSleeps", "ExpectsAndReturnsWhilePeerWaits"}) {
      const Case failed = RunCase(std::string("Verdict.") + name, {check});
      ExpectFailure(failed, "assertion", "1");
      // A failed EXPECT need not be why the rank has left.
      const bool shows_deadlock = *name == 'E' && std::string_view(check).ends_with("on");
      EXPECT_EQ(failed.failures.size(), shows_deadlock ? 2 : 1) << failed.text;
      ExpectInOrder(failed.text, {"On rank 1", "After that, rank", "left waiting"});
    }
  }
}

TEST_P(Verdicts, ANonFatalFailureStopsNobody) {
  // A larger scale would make the grace after a fatal failure longer than the case.
  const Case failed = RunCase("Verdict.GoesOnAfterExpect", {"--ranktest_timeout_scale=1"});
  ExpectFailure(failed, "assertion", "1");
  EXPECT_THAT(failed.properties, testing::Contains(testing::Pair("reached_the_end", "yes")));
  EXPECT_THAT(failed.text, Not(HasSubstr("stopped")));
}

TEST_P(Verdicts, AnExceptionFailsTheCase) {
  const Case thrown = RunCase("Verdict.Throws");
  ExpectFailure(thrown, "assertion", "1");
  ExpectInOrder(thrown.text, {"verdict_cases.cc:", "On rank 1:", "thrown on purpose"});
  const Case uncaught = RunCase("Verdict.ThrowsInThread");
  ExpectFailure(uncaught, "crash", "1");
  EXPECT_THAT(uncaught.text, HasSubstr("Uncaught exception: lost in a thread"));
}

TEST_P(Verdicts, ACrashShowsEveryRanksStack) {
  const Case failed = RunCase("Verdict.DereferencesNull");
  ExpectFailure(failed, "crash", "1");
  ExpectInOrder(failed.text, {Line("null"), "rank 1 died of SIGSEGV in the test body",
                              "rank 1, in the test body", Line("null"),
                              "ranks 0,2, in the test body", Line("peers of null")});
}

TEST_P(Verdicts, ACrashNamesItsPhase) {
  for (const std::string phase :
       {"an Environment's SetUp()", "SetUpTestSuite()", "the fixture's constructor", "SetUp()",
        "the test body", "TearDown()", "the fixture's destructor", "TearDownTestSuite()",
        "an Environment's TearDown()"}) {
    const Case failed = RunCase("Phases.Abort", {}, {"ABORT_IN=" + phase});
    ExpectFailure(failed, "crash", "1");
    ExpectInOrder(failed.text, {"rank 1 died of SIGABRT in " + phase + ".", Line("abort")});
  }
}

TEST_P(Verdicts, AStackOverflowHasAStack) {
  const Case failed = RunCase("Verdict.OverflowsItsStack");
  ExpectFailure(failed, "crash", "1");
  ExpectInOrder(failed.text, {"SIGSEGV", "Recurse", " times)"});
}

TEST_P(Verdicts, AnAssertionComesBeforeTheCrashAfterIt) {
  const Case failed = RunCase("Verdict.ExpectsThenCrashes");
  ExpectFailure(failed, "assertion", "1");
  ExpectInOrder(failed.text, {"before the crash", "died of SIGABRT", "[rank 1] no line end"});
}

TEST_P(Verdicts, EarlyExitOnOneRankFailsTheCase) {
  const Case failed = RunCase("Verdict.ExitsWithZero");
  ExpectFailure(failed, "exit", "1");
  ExpectInOrder(failed.text, {Line("exit"), "rank 1 exited with status 0 in the test body"});
}

TEST_P(Verdicts, NoOtherWayOfLeavingPasses) {
  ExpectFailure(RunCase("Verdict.AllLeaveQuietly"), "exit", "0,1");
  ExpectFailure(RunCase("Verdict.IsKilled"), "crash", "1");
  ExpectFailure(RunCase("Verdict.ChildFinishesInItsPlace"), "exit", "1");
  ExpectFailure(RunCase("Verdict.ClosesAllDescriptors"), "exit", "1");
}

TEST_P(Verdicts, TheNextCaseRunsEvenIfTheRankParentIsKilled) {
  const Result result = RunCases(CORE_SUBJECT, "Verdict.KillsItsRankParent:Verdict.Passes");
  EXPECT_EQ(result["Verdict.KillsItsRankParent/ws2"].cause, "setup");
  EXPECT_TRUE(result["Verdict.Passes/ws2"].passed());
}

TEST_P(Verdicts, ASkipDoesNotHideAFailure) {
  ExpectFailure(RunCase("Verdict.OneSkipsOneFails"), "assertion", "1");
}

TEST_P(Verdicts, APartialSkipComesBeforeTheDeadlockThatItBrings) {
  const Case failed = RunCase("Verdict.OneSkips");
  ExpectFailure(failed, "skip", "0");
  ExpectInOrder(failed.text, {"rank 0 skipped", "not for rank 0", "`return`"});
  EXPECT_THAT(failed.text, Not(HasSubstr("Deadlock")));
}

TEST_P(Verdicts, IfAllRanksSkipTheCaseIsSkipped) {
  const Result result = RunCases(CORE_SUBJECT, "Verdict.AllSkip*", {"--ranktest_timeout_scale=1"});
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(result["Verdict.AllSkip/ws2"].skipped);
  EXPECT_TRUE(result["Verdict.AllSkipOneLate/ws2"].skipped);
  EXPECT_EQ(Occurrences(result.output, "no widget here"), 1);
}

TEST_P(Verdicts, ATimeoutGroupsEqualStacksAndTheNextCaseRuns) {
  const Result result = RunCases(CORE_SUBJECT, "Hang.Spins:Names.Default:Mocks.Unmet");
  const Case& failed = result["Hang.Spins/ws4"];
  ExpectFailure(failed, "timeout", "0");
  ExpectInOrder(failed.text, {"after 3s, rank 0 is still in the test body", "Barrier()",
                              "rank 0, in the test body"});
  if (!UNDER_TSAN)
    ExpectInOrder(failed.text,
                  {Line("spin"), "ranks 1-3, in the test body", Line("peers of spin")});
  EXPECT_EQ(result["Mocks.Unmet/ws2"].cause, "assertion");
}

TEST_P(Verdicts, ATimeoutNamesItsPhase) {
  const Case failed = RunCase("BlockedTearDown.TimesOut");
  ExpectFailure(failed, "timeout", "0,1");
  ExpectInOrder(failed.text, {"ranks 0-1 are still in TearDown()", "ranks 0-1, in TearDown()",
                              Line("blocked teardown")});
}

TEST_P(Verdicts, RanksThatCannotAnswerAreReportedAsSuch) {
  const Case failed = RunCase("Hang.CannotAnswer");
  ExpectFailure(failed, "timeout", "0,1");
  ExpectInOrder(failed.text,
                {"rank 0", "a signal has stopped the process", "rank 1", "it has signals blocked"});
}

TEST_P(Verdicts, ASuiteThatFailsOnOneRankFailsTheCase) {
  const Case failed = RunCase("SuiteFailsOnRank.One");
  ExpectFailure(failed, "assertion", "1");
  EXPECT_THAT(failed.failures, testing::ElementsAre(HasSubstr("On rank 1, in SetUpTestSuite():")));
}

TEST_P(Verdicts, FastDeathTestsWorkAndThreadsafeOnesAreRefused) {
  const Result result = RunCases(CORE_SUBJECT, "Dying.*");
  EXPECT_TRUE(result["Dying.FastStyle/ws2"].passed()) << result.output;
  EXPECT_TRUE(result["Dying.PlainThreadsafeStyle"].passed()) << result.output;
  EXPECT_THAT(result["Dying.FastStyleSurvives/ws2"].text, HasSubstr("failed to die"));
  EXPECT_THAT(result["Dying.ThreadsafeStyle/ws2"].text,
              HasSubstr("\"threadsafe\" style cannot run on a rank"));
}

TEST(SpawnedVerdicts, AParameterThatChangesBetweenProcessesIsRefused) {
  const Result result = Execute({CORE_SUBJECT, "--gtest_filter=Pid/*", "--ranktest_launch=spawn"});
  EXPECT_EQ(result.only().cause, "setup");
  EXPECT_THAT(result.only().text, HasSubstr("must give the same values"));
}

TEST(SpawnedVerdicts, ParametersThatChangeTheirOrderAreRefusedThoughTheyHaveNoPrinter) {
  const Result result =
      Execute({CORE_SUBJECT, "--gtest_filter=Unsteady/*OnRanks*", "--ranktest_launch=spawn"},
              {"UNSTEADY=1"});
  EXPECT_THAT(result["Unsteady/Order.OnRanks/ws2/0"].text, HasSubstr("come in another order"));
  EXPECT_TRUE(result["Unsteady/Order.OnRanks/ws2/2"].passed());
}

TEST_P(Verdicts, ValuesAreComparedWhole) {
  const Result result = RunCases(CORE_SUBJECT, "Across.*");
  const Case& late = result["Across.VectorsDifferLate/ws3"];
  ExpectFailure(late, "divergence", "2");
  ExpectInOrder(late.text, {Marked("surroundings_cases.cc", "vectors"), "rank 2 against ranks 0-1",
                            "index [1000], is 7 against 0", "largest difference is 7", "a note"});
  ExpectFailure(result["Across.LastBitDiffers/ws2"], "divergence", "0,1");
  EXPECT_THAT(result["Across.LastBitDiffers/ws2"].text,
              HasSubstr("0.30000000000000004 against 0.3"));
  EXPECT_THAT(result["Across.NestedDiffers/ws2"].text, HasSubstr("\"z\" against \"y\""));
  ExpectFailure(result["Across.OnlySomeReach/ws3"], "divergence", "1");
  EXPECT_THAT(result["Across.OnlySomeReach/ws3"].text, HasSubstr("only ranks 0,2 reached"));
  ExpectFailure(result["Across.AssertComesFirst/ws2"], "assertion", "1");
  EXPECT_EQ(result["Across.AssertComesFirst/ws2"].failures.size(), 1);
}

}  // namespace
}  // namespace outside
