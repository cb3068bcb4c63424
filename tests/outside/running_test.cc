// jobs, reuse, retries, last_failed, and what the console shows of a whole run.
#include <sched.h>

#include <filesystem>
#include <fstream>
#include <regex>

#include <gmock/gmock.h>

#include "tests/tools/subject.h"

namespace outside {
namespace {

using testing::HasSubstr;
using testing::Not;

class Running : public EachLauncher {
 protected:
  Result Run(const std::string& filter, const Words& flags, Words variables = {}) const {
    variables.push_back("MARKS=" + marks_.path().string());
    return RunCases(FEATURE_SUBJECT, filter, flags, variables);
  }

  ranktest::internal::ScratchDir marks_;
};
ON_EACH_LAUNCHER(Running);

TEST_P(Running, VerdictsAreTheSameWithJobsAndWithReuse) {
  const Result plain = RunCases(CORE_SUBJECT, kFailingCases);
  ASSERT_GT(plain.cases.size(), 20);
  for (const char* flag : {"--ranktest_jobs=4", "--ranktest_reuse"}) {
    EXPECT_EQ(VerdictsOf(RunCases(CORE_SUBJECT, kFailingCases, {flag})), VerdictsOf(plain)) << flag;
  }
}

TEST_P(Running, CasesRunSideBySideAndAreReportedInOrder) {
  const Result result = Run("SideBySide.*-*NeverEnds", {"--ranktest_jobs=2"});
  ExpectFailure(result["SideBySide.WaitsForTheNext/ws2"], "assertion", "0,1");
  ExpectInOrder(result.output, {"RUN      ] SideBySide.WaitsForTheNext", "the first's failure",
                                "RUN      ] SideBySide.FailsAtOnce", "the second's failure",
                                "ranktest: 2 distributed cases, 0 passed, 2 failed.",
                                "assertion: SideBySide.Waits", "slowest: "});
  EXPECT_THAT(result.output, Not(HasSubstr("\033")));
}

TEST_P(Running, FailFastStopsTheCasesBeside) {
  const Result result =
      Run("SideBySide.*", {"--ranktest_jobs=3", "--gtest_fail_fast", "--ranktest_timeout=1h"});
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(result["SideBySide.FailsAtOnce/ws2"].skipped);
  EXPECT_TRUE(result["SideBySide.NeverEnds/ws2"].skipped);
}

TEST_P(Running, AnExclusiveCaseRunsAlone) {
  const Result result = Run("Crowd.*", {"--ranktest_jobs=9"});
  ExpectAllPassed(result, 9);
  for (const char* index : {"0", "1", "2"})
    EXPECT_EQ(result[std::string("Crowd.Alone/ws1/") + index].properties.at("present"), "1");
}

TEST_P(Running, AutoKeepsToTheCoresOfTheAffinityMask) {
  Words command = Command(FEATURE_SUBJECT, "Crowd.Before*", {"--ranktest_jobs=auto"});
  command.insert(command.begin(), {"taskset", "--cpu-list", std::to_string(sched_getcpu())});
  const Result result = Execute(command, {"MARKS=" + marks_.path().string()});
  ExpectAllPassed(result, 3);
  for (const auto& [name, entry] : result.cases) EXPECT_EQ(entry.properties.at("present"), "1");
}

TEST_P(Running, JobsKeepsRepeatsShardsAndWhatTheSupervisorRunsFirst) {
  ExpectAllPassed(Run("Ordered.*:AfterHook.*", {"--ranktest_jobs=4", "--gtest_repeat=3"}), 4);
  EXPECT_EQ(Contents(marks_.path() / "runs"), "xxxxxx");
  ExpectAllPassed(Run("Ordered.CountsRuns:Mending.Sound", {"--ranktest_jobs=4"},
                      {"GTEST_TOTAL_SHARDS=2", "GTEST_SHARD_INDEX=1"}),
                  1);
  EXPECT_EQ(Contents(marks_.path() / "runs"), "xxxxxx");
}

TEST_P(Running, RanksAreKeptOnlyAfterACleanPass) {
  const Result result = Run("Kept.*", {"--ranktest_reuse"});
  const auto pid = [&](const std::string& name) {
    return result["Kept." + name + "/ws2"].properties.at("pid");
  };
  EXPECT_TRUE(result["Kept.FindsAllReset/ws2"].passed()) << result.output;
  EXPECT_EQ(pid("FindsAllReset"), pid("Litters"));
  EXPECT_NE(pid("Alone"), pid("Litters"));
  EXPECT_EQ(pid("Fails"), pid("Litters"));
  EXPECT_NE(pid("LeavesAChild"), pid("Fails"));
  EXPECT_NE(pid("Last"), pid("LeavesAChild"));
  EXPECT_THAT(result.output, Not(HasSubstr("printed by the case before")));
}

TEST_P(Running, KeptRanksMakeRoomForOtherSizes) {
  const Result result = Run("Sizes.*:SizesAgain.*", {"--ranktest_reuse"});
  ExpectAllPassed(result, 10);
  const auto pid = [&](const std::string& name) { return result[name].properties.at("pid"); };
  EXPECT_EQ(pid("SizesAgain.Two/ws8"), pid("Sizes.Many/ws8"));
  EXPECT_NE(pid("SizesAgain.Two/ws1"), pid("Sizes.Many/ws1"));
  ExpectAllPassed(Run("Sizes.*", {"--ranktest_reuse", "--ranktest_jobs=2", "--gtest_repeat=2"}), 8);
}

TEST_P(Running, WhatKeptRanksDoWhileIdleFailsTheRunAndNoOtherCase) {
  const std::map<std::string, std::string> ways{{"abort", "rank 1 died of SIGABRT while idle"},
                                                {"exit", "rank 1 exited with status 0 while idle"},
                                                {"fail", "On rank 1, while idle"}};
  for (const auto& [way, message] : ways) {
    for (const std::string next : {"Plain", "Innocent"}) {
      const ranktest::internal::ScratchDir marks;
      // For a failure outside any test, GoogleTest 1.12 writes JSON that does not parse.
      const Result result =
          RunCases(FEATURE_SUBJECT, "Idle.*:IdleThen." + next, {"--ranktest_reuse"},
                   {"WHILE_IDLE=" + way, "MARKS=" + marks.path().string(), "GTEST_OUTPUT="});
      EXPECT_EQ(result.status, 1);
      ExpectInOrder(result.output,
                    {"is the cause: Idle.LeavesAThread/ws2\n", message, "PASSED  ] 2 tests"});
      if (next == "Innocent") {
        EXPECT_EQ(Contents(marks.path() / "innocent"), "xx");
      }
    }
  }
}

TEST(FailFast, LetsRanksThatAreBeingDismissedEnd) {
  const ranktest::internal::ScratchDir marks;
  const Result result =
      Execute({FEATURE_SUBJECT, "--gtest_filter=Dismissed.*", "--gtest_fail_fast",
               "--ranktest_launch=spawn", "--ranktest_reuse", "--ranktest_jobs=2"},
              {"MARKS=" + marks.path().string()});
  ExpectFailure(result["Dismissed.Fail/ws1"], "assertion", "0");
  EXPECT_TRUE(result["Dismissed.Ahead/ws1"].skipped);
  EXPECT_THAT(result.output, Not(HasSubstr("failed after their last case")));
}

#ifdef ASAN_SUBJECT
TEST_P(Running, ALeakOnKeptRanksFailsTheRunAndNamesTheirCases) {
  // For a failure outside any test, GoogleTest 1.12 writes JSON that does not parse.
  const Result result =
      RunCases(ASAN_SUBJECT, "Tools.Clean:Tools.Leaks", {"--ranktest_reuse"}, {"GTEST_OUTPUT="});
  EXPECT_EQ(result.status, 1);
  ExpectInOrder(result.output, {"failed after their last case", "Tools.Clean/ws2, Tools.Leaks/ws2",
                                "rank 1 exited", "leaked"});
}

TEST(Sanitizer, OneThatHangsInItsReportIsNotWaitedOut) {
  ExpectFailure(
      Execute({ASAN_SUBJECT, "--gtest_filter=Tools.HangsInItsReport", "--ranktest_timeout=1h"})
          .only(),
      "crash", "1");
}
#endif

TEST_P(Running, APassOnARetryIsFlaky) {
  const Result result = Run("Retried.*", {"--ranktest_retries=2"});
  const Case& flaky = result["Retried.FailsOnce/ws2"];
  EXPECT_TRUE(flaky.passed());
  EXPECT_EQ(flaky.properties.at("ranktest_flaky"), "assertion");
  EXPECT_EQ(flaky.properties.at("ranktest_attempts"), "2");
  EXPECT_THAT(flaky.properties.at("ranktest_first_failure"), HasSubstr("only the first time"));
  ExpectInOrder(result.output, {"FLAKY", "only the first time", "flaky: Retried.FailsOnce/ws2"});
  ExpectFailure(result["Retried.FailsAlways/ws1"], "assertion", "0");
  EXPECT_EQ(Contents(marks_.path() / "attempts"), "xxx");
}

TEST_P(Running, LastFailedRunsWhatFailedAndElseEverything) {
  const Words flags{"--ranktest_last_failed", "--ranktest_state_dir=" + marks_.path().string()};
  const auto file = marks_.path() / "feature_subject.ranktest-last-failed";
  const auto expect_all = [&](const std::string& reason) {
    const Result result = Run("Mending.*", flags);
    EXPECT_EQ(result.cases.size(), 3);
    ExpectInOrder(result.output, {reason, "so all run."});
  };
  expect_all("there is no list");
  EXPECT_EQ(Contents(file),
            "ranktest last_failed 1\nMending.Broken/ws2\nMending.PlainBroken\nend\n");
  ExpectAllPassed(Run("Mending.Broken", flags, {"MENDED=1"}), 1);
  EXPECT_TRUE(Run("Mending.*", flags, {"MENDED=1"}).cases.contains("Mending.PlainBroken"));
  expect_all("none of the selected tests failed");
  ExpectAllPassed(Run("Mending.*", flags, {"MENDED=1"}), 2);
  std::ofstream(file) << "ranktest last_failed 1\nMending.Bro";
  expect_all("is damaged");
  std::ofstream(file) << "ranktest last_failed 1\nMending.Renamed\nend\n";
  EXPECT_EQ(Run("Mending.*", flags).status, 2);
  expect_all("none of the selected tests failed");
}

TEST_P(Running, ATerminalShowsTheCasesDoneAndRunning) {
  Process run(Command(FEATURE_SUBJECT, "SideBySide.WaitsForTheNext"),
              {"MARKS=" + marks_.path().string(), "TERM=xterm"}, Streams::kTerminal);
  run.AwaitOutput("\r\033[K0 of 1 case done; running SideBySide.WaitsForTheNext/ws2");
  std::ofstream(marks_.path() / "second") << "x";
  ExpectInOrder(run.Finish().output, {"done; running", "\r\033[K", "the first's failure"});
}

TEST_P(Running, GitHubGetsAnAnnotationAndNoOtherCommand) {
  const Result result =
      Run("Workflow.*", {}, {"GITHUB_ACTIONS=true", "GITHUB_WORKSPACE=" SOURCE_DIR});
  const std::string line =
      Marked("running_cases.cc", "workflow").substr(std::string("running_cases.cc:").size());
  ExpectInOrder(result.output, {"\n::error file=tests/subjects/running_cases.cc,line=" + line +
                                    ",title=Workflow.Commands/ws2::On rank 1:%0A",
                                "100%25%0A"});
  const std::string rest = std::regex_replace(result.output, std::regex("\n::error .*"), "");
  EXPECT_FALSE(std::regex_search(rest, std::regex("\n *::|##\\["))) << rest;
}

}  // namespace
}  // namespace outside
