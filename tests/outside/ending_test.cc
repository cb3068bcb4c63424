// What becomes of a case after a signal that the program handles, and at the very end of a rank.

#include "tests/tools/subject.h"

namespace outside {
namespace {

class Endings : public EachLauncher {
 protected:
  static std::string Line(const std::string& mark) { return Marked("ending_cases.cc", mark); }
};
ON_EACH_LAUNCHER(Endings);

TEST_P(Endings, WhatARanksOwnStaticObjectsDoAtExitCounts) {
  const Result result = RunCases(CORE_SUBJECT, "AtExit.*", {"--ranktest_output=all"});
  for (const std::string name : {"Terminates", "Crashes", "LeavesAThreadJoinable"})
    ExpectFailure(result["AtExit." + name + "/ws2"], "crash", "1");
  ExpectInOrder(result["AtExit.Crashes/ws2"].text,
                {Line("crash at exit"), "rank 1 died of SIGSEGV after the test had finished"});
  const Case& hung = result["AtExit.Hangs/ws2"];
  ExpectFailure(hung, "timeout", "1");
  ExpectInOrder(hung.text, {"rank 1 is still exiting", UNDER_TSAN ? "" : Line("hang at exit")});
  EXPECT_TRUE(result["AtExit.IsSound/ws2"].passed());
  EXPECT_THAT(result.output, testing::HasSubstr("[rank 1] destroyed in the rank"));
}

TEST_P(Endings, SoDoesWhatOlderOnesDo) {
  // ThreadSanitizer's own thread counts as one that main() would have joined.
  if (!UNDER_TSAN) ExpectFailure(RunCases(CORE_SUBJECT, "OlderAtExit.*").only(), "crash", "1");
  ExpectFailure(RunCases(OWN_MAIN_SUBJECT, "*", {}, {"MAIN=abort in a library"}).only(), "crash",
                "1");
}

TEST_P(Endings, TheirCallsAreServedAndChecked) {
  if (UNDER_TSAN) GTEST_SKIP() << "there a rank exits without its control thread";
  const Result result = RunCases(CORE_SUBJECT, "Late.*");
  EXPECT_TRUE(result["Late.AllMeet/ws2"].passed()) << result.output;
  ExpectFailure(result["Late.OneStaysAway/ws2"], "deadlock", "1");
  ExpectInOrder(result["Late.OneStaysAway/ws2"].text, {Line("late barrier")});
  EXPECT_EQ(RunCases(CORE_SUBJECT, "Late.AllMeet", {"--ranktest_reuse"}).status, 0);
  // For a failure outside any test, GoogleTest 1.12 writes JSON that does not parse.
  EXPECT_EQ(
      RunCases(CORE_SUBJECT, "Late.OneStaysAway", {"--ranktest_reuse"}, {"GTEST_OUTPUT="}).status,
      1);
}

TEST_P(Endings, ARanksDestructorsTakeNothingFromTheSupervisor) {
  const Result result = RunCases(OWN_MAIN_SUBJECT, "*",
                                 {"--gtest_repeat=2", "--ranktest_output=all"}, {"MAIN=holdings"});
  ExpectAllPassed(result, 1);
  EXPECT_EQ(Occurrences(result.output, "] static destructor"), 4) << result.output;
}

TEST_P(Endings, AMockCountsIfItIsLeakedOrGlobalButNotIfMainHoldsIt) {
  const Result result = RunCases(CORE_SUBJECT, "Mocks.*");
  EXPECT_EQ(VerdictsOf(result), (VerdictByCase{{"Mocks.Unmet/ws2", "assertion 1"},
                                               {"Mocks.Leaked/ws2", "exit 1"},
                                               {"Mocks.Global/ws2", "assertion 1"},
                                               {"Mocks.MayLeak/ws2", "passed"}}));
  EXPECT_THAT(result["Mocks.Leaked/ws2"].text, testing::HasSubstr("this mock object"));
  ExpectAllPassed(RunCases(OWN_MAIN_SUBJECT, "*", {}, {"MAIN=mock"}), 1);
  ExpectFailure(RunCases(OWN_MAIN_SUBJECT, "*", {}, {"MAIN=mock", "LEAK_A_MOCK=1"}).only(), "exit",
                "0,1");
}

TEST_P(Endings, ARankThatTakingItsStackWakesIsShownWhereItHung) {
  const Case failed = RunCases(CORE_SUBJECT, "Paused.*").only();
  ExpectFailure(failed, "timeout", "1");
  EXPECT_EQ(failed.failures.size(), 1) << failed.text;
  ExpectInOrder(failed.text, {"rank 1 is still in an Environment's TearDown()",
                              UNDER_TSAN ? "" : Line("paused environment")});
}

TEST_P(Endings, ASignalFromWhichTheProgramRecoversIsForgotten) {
  for (const std::string way : {"by returning", "by jumping"}) {
    const Result result = RunCases(CORE_SUBJECT, "Recovered.*", {}, {"RECOVER=" + way});
    EXPECT_TRUE(result["Recovered.Often/ws2"].passed()) << result.output;
    ExpectFailure(result["Recovered.ThenAborts/ws2"], "crash", "1");
    ExpectInOrder(result["Recovered.ThenAborts/ws2"].text,
                  {Line("abort after recovery"), "rank 1 died of SIGABRT"});
    ExpectFailure(result["Recovered.ThenExits/ws2"], "exit", "1");
    ExpectFailure(result["Recovered.ThenHangs/ws2"], "timeout", "1");
  }
}

TEST(SpawnedEndings, AThreadThatMainWouldJoinHidesNoLeakedMock) {
  const Result result = Execute({OWN_MAIN_SUBJECT}, {"MAIN=thread", "LEAK_A_MOCK=1"});
  ExpectFailure(result.only(), "exit", "0,1");
  EXPECT_THAT(result.only().text, testing::HasSubstr("this mock object"));
}

}  // namespace
}  // namespace outside
