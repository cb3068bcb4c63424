// ranktest_distribute(), on a suite of plain tests.

#include "harness/support/os/program.h"
#include "tests/tools/gdb_session.h"

namespace outside {
namespace {

class Distributed : public EachLauncher {};
ON_EACH_LAUNCHER(Distributed);

TEST_P(Distributed, EveryKindOfTestRunsOnRanksAndItsStartUpOnlyThere) {
  const Result result = RunCases(PLAIN_SUITE, "-Broken.*:*DISABLED*", {"--ranktest_output=all"});
  ExpectAllPassed(result, 16);
  EXPECT_EQ(result["Plain.KnowsItsRank/ws3"].properties.at("rank.rank2"), "2");
  EXPECT_EQ(result["Fixture.RunsEachStep/ws2"].properties.at("steps"),
            "constructor set-up body at 2 tear-down");
  EXPECT_EQ(result["Some/Valued.Gets/ws3/1"].properties.at("value"), "8");
  EXPECT_EQ(result["Typed/0.Has/ws2"].properties.at("bytes"), "1");
  EXPECT_EQ(result["Some/Pattern/0.Has/ws2"].properties.at("bytes"), "4");
  EXPECT_EQ(Occurrences(result.output, "rank 2 shuts down"), 8);
}

TEST_P(Distributed, FailuresNameTheirRankAndLine) {
  const Result result = RunCases(PLAIN_SUITE, "Broken.*/ws2");
  ExpectFailure(result["Broken.Asserts/ws2"], "assertion", "1");
  ExpectInOrder(result["Broken.Asserts/ws2"].text, {Marked("plain_suite.cc", "asserts")});
  ExpectFailure(result["Broken.Crashes/ws2"], "crash", "1");
  ExpectInOrder(result["Broken.Crashes/ws2"].text,
                {"in the test body", Marked("plain_suite.cc", "crashes")});
  const Result start = RunCases(PLAIN_SUITE, "Plain.KnowsItsRank/ws2", {}, {"FAIL_START_UP=1"});
  ExpectFailure(start.only(), "assertion", "1");
  ExpectInOrder(start.only().text, {Marked("plain_suite.cc", "start-up")});
}

TEST(DistributedSuite, KeepsItsFiltersAndWorksOnKeptRanksSideBySide) {
  const Result result =
      Execute({PLAIN_SUITE, "--gtest_filter=Some/Valued.Gets/1:Fixture.RunsEachStep",
               "--ranktest_reuse", "--ranktest_jobs=2", "--gtest_repeat=2"});
  ExpectAllPassed(result, 4);
  EXPECT_TRUE(result["Some/Valued.Gets/ws3/1"].passed());
}

TEST(DistributedSuite, RefusesATestThatComesTooLate) {
  const Result result = Execute({PLAIN_SUITE}, {"REGISTER_LATE=1"});
  EXPECT_EQ(result.status, 2);
  ExpectInOrder(result.output, {"Registered.Late after InitGoogleTest()"});
}

TEST(DistributedSuite, StopsAtTheBodyUnderDebugAndTellsAnotherDebuggerHow) {
  if (UNDER_SANITIZER) GTEST_SKIP() << "gdb is tried without sanitizers";
  const std::string gdb = ranktest::internal::FindProgram("gdb");
  if (gdb.empty()) GTEST_SKIP() << "there is no gdb";
  GdbSession session({PLAIN_SUITE, "--gtest_filter=Plain.KnowsItsRank/ws2", "--ranktest_debug=1"});
  ExpectInOrder(session.greeting(), {"TestBody", Marked("plain_suite.cc", "first")});
  ExpectAllPassed(session.End("continue"), 1);

  const Result traced = Execute({gdb, "-nx", "-batch", "-iex", "set debuginfod enabled off", "-ex",
                                 "run", "--args", PLAIN_SUITE, "--gtest_filter=Plain.*"});
  EXPECT_EQ(Occurrences(traced.output, "gdb is attached to this process"), 1) << traced.output;
  ExpectInOrder(traced.output, {"other processes", "--ranktest_debug=0", "PASSED  ] 2 tests"});
}

}  // namespace
}  // namespace outside
