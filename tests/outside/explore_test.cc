// Exploration of schedules, on ranks with a group.

#include "tests/tools/subject.h"

namespace outside::explore {
namespace {

class Explore : public testing::TestWithParam<std::string> {
 protected:
  static Result RunCases(const std::string& filter, const std::string& flag) {
    return Execute({GetParam() == "cpu" ? CPU_SUBJECT : EMULATED_SUBJECT,
                    "--gtest_filter=" + filter, flag, "--ranktest_timeout_scale=3"});
  }
};
INSTANTIATE_TEST_SUITE_P(, Explore, testing::Values("cpu", "emulated"),
                         [](const auto& device) { return device.param; });

TEST_P(Explore, FindsEachRaceAndItsTokenReplaysIt) {
  const std::map<std::string, std::pair<std::string, std::string>> races{
      {"DeletedUnderAReader/ws2", {"v2-ahead0", "rank 0 ran ahead of rank 1 after call 1"}},
      {"ReadAfterLongWork/ws2", {"v2-behind0", "rank 1 ran ahead of rank 0 from the start"}},
      {"TwoThreadsOnOneGroup/ws2",
       {"v2-ahead0", "a thread of rank 1 ran ahead of another of its threads"}},
      {"Wildcard/ws3", {"v2-behind0", "Deadlock"}},
      {"KeyUsedTwice/ws2", {"v2-ahead0", "rank 0 ran ahead of rank 1"}},
      {"AfterANewGroupAndAFuture/ws3", {"v2-ahead0", "after call 2"}}};
  const Result result = RunCases("Racy.*", "--ranktest_explore=20");
  ASSERT_EQ(result.cases.size(), races.size());
  for (const auto& [name, expected] : races) {
    const auto& [token, words] = expected;
    const Case& failed = result["Racy." + name];
    ExpectInOrder(failed.text, {words, "Rerun: ", "--ranktest_schedule=" + token});
    EXPECT_THAT(failed.text, testing::Not(testing::HasSubstr("explore=")));
    const Case replayed = RunCases("Racy." + name, "--ranktest_schedule=" + token).only();
    EXPECT_EQ(replayed.cause, failed.cause) << name << replayed.text;
  }
}

TEST_P(Explore, CorrectProgramsPass) {
  const Result result = RunCases("Orderly.*", "--ranktest_explore=6");
  ExpectAllPassed(result, 4);
  EXPECT_EQ(result["Orderly.PollsAFile/ws2"].properties.at("ranktest_schedules"), "6");
}

TEST_P(Explore, TheChecksGiveTheSameVerdicts) {
  const std::string filter = "*.Key:*.Twins:*.Read:*.SkippedStep:Mended.Wildcard";
  EXPECT_EQ(VerdictsOf(RunCases(filter, "--ranktest_explore=2")),
            (VerdictByCase{{"Bug.Key/ws3", "deadlock 1"},
                           {"Bug.Twins/ws2", "deadlock 0,1"},
                           {"Bug.Read/ws2", GetParam() == "cpu" ? "misuse 0,1" : "race 0,1"},
                           {"Bug.SkippedStep/ws2", "deadlock 1"},
                           {"Mended.Key/ws3", "passed"},
                           {"Mended.Twins/ws2", "passed"},
                           {"Mended.Read/ws2", "passed"},
                           {"Mended.SkippedStep/ws2", "passed"},
                           {"Mended.Wildcard/ws3", "passed"}}));
}

}  // namespace
}  // namespace outside::explore
