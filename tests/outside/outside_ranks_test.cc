// Plain tests, hooks and main() see the emulated GPUs, and get the checks.

#include "tests/tools/subject.h"

namespace outside {
namespace {

class OutsideRanks : public EachLauncher {
 protected:
  static std::string Line(const std::string& mark) {
    return Marked("outside_ranks_cases.cc", mark);
  }
};
ON_EACH_LAUNCHER(OutsideRanks);

TEST_P(OutsideRanks, CorrectCodePassesOnTwoGpusOrOnThoseOfTheFlag) {
  const Result result = RunCases(OUTSIDE_RANKS_SUBJECT, "Good*", {"--ranktest_warnings=error"},
                                 {"CUDA_VISIBLE_DEVICES=7"});
  ExpectAllPassed(result, 3);
  EXPECT_EQ(result["Good.UsesTheSuitesCommunicators"].properties.at("gpus"), "2");
  EXPECT_THAT(result.output, testing::Not(testing::HasSubstr("spawned instead")));
  const Result more =
      RunCases(OUTSIDE_RANKS_SUBJECT, "Good*", {"--ranktest_gpus=3"}, {"MAIN=pinned"});
  ExpectAllPassed(more, 3);
  EXPECT_EQ(more["Good.UsesTheSuitesCommunicators"].properties.at("gpus"), "3");
  EXPECT_EQ(more["Good/Shared.TensorsReachTheRanks/ws2/0"].properties.at("gpus"), "6");
}

TEST_P(OutsideRanks, EachPlainTestThatRacesFailsAlone) {
  const Result result = RunCases(OUTSIDE_RANKS_SUBJECT, "Racy*:Good.*");
  EXPECT_EQ(VerdictsOf(result), (VerdictByCase{{"Racy.OnEachGpu/0", "race 0"},
                                               {"Racy.OnEachGpu/1", "race 0"},
                                               {"RacyHost.ReadsADownloadEarly", "race 0"},
                                               {"Good.UsesTheSuitesCommunicators", "passed"},
                                               {"Good.SeesWhatAnEarlierTestDid", "passed"}}));
  ExpectInOrder(result["Racy.OnEachGpu/1"].text, {"Race: ", Line("first"), Line("second")});
  const Result late = RunCases(OUTSIDE_RANKS_SUBJECT, "Good.*", {}, {"MAIN=late race"});
  EXPECT_EQ(late.status, 1);
  ExpectInOrder(late.output, {"PASSED", "Race: ", Line("second")});
}

TEST_P(OutsideRanks, ASkipForWantOfGpusHoldsOnlyWhereTheyAreWanting) {
  VerdictByCase expected{{"NeedsOne.Races/ws2", "race 0,1"},
                         {"NeedsThree.Plain", "skipped"},
                         {"NeedsThree.Races/ws2", "skipped"},
                         {"NeedsThree.Races/ws3", "race 0,1,2"}};
  // It runs the tests of a suite that has skipped itself.
  if (OLDEST_GTEST) expected["NeedsThree.Races/ws2"] = "race 0,1";
  EXPECT_EQ(VerdictsOf(RunCases(OUTSIDE_RANKS_SUBJECT, "Needs*")), expected);
  expected["NeedsThree.Races/ws2"] = "skipped";
  expected["NeedsOne.Races/ws2"] = "skipped";
  EXPECT_EQ(VerdictsOf(RunCases(OUTSIDE_RANKS_SUBJECT, "Needs*", {}, {"MAIN=environment"})),
            expected);
}

TEST_P(OutsideRanks, WhatWouldStopARankEndsTheRunWithItsReport) {
  const std::map<std::string, Words> reports{
      {"Deadlock", {Line("sum"), "Deadlock: ", "waits for member 1"}},
      {"Mismatch", {Line("sum"), "Mismatch: "}},
      {"ReadOfGpuMemory", {Line("read"), "read GPU memory"}}};
  for (const auto& [name, words] : reports) {
    const Result result = RunCases(OUTSIDE_RANKS_SUBJECT, "Fatal." + name);
    EXPECT_NE(result.status, 0);
    ExpectInOrder(result.output, words);
    ExpectInOrder(result.output, {"this ends the run, at Fatal." + name});
  }
}

TEST(DistributedOnGpus, EachRankHasThoseOfTheTarget) {
  EXPECT_EQ(Execute({PLAIN_GPU_SUITE}).only().properties.at("gpus"), "3");
}

}  // namespace
}  // namespace outside
