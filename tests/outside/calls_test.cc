// Calls that do not take their usual course, and cases that hold on to much or for long.

#include "tests/tools/subject.h"

namespace outside {
namespace {

using testing::HasSubstr;

Result RunTorchCases(const std::string& filter, const std::string& flag = "--ranktest_check") {
  return Execute({TORCH_SUBJECT, "--gtest_filter=" + filter, "--ranktest_timeout_scale=3", flag});
}

TEST(GivingUp, ATestMayAbortACallOrSeeItFail) {
  ExpectAllPassed(RunTorchCases("GivesUp.*", "--ranktest_jobs=3"), 10);
}

TEST(GivingUp, NoTimeoutExcusesACallWhoseErrorTheTestNeverSaw) {
  const Result result = RunTorchCases("Unanswered.*");
  for (const std::string name : {"TheFutureIsDropped", "TheErrorComesAndNobodyLooks"})
    ExpectFailure(result["Unanswered." + name + "/ws2"], "deadlock", "1");
  ExpectFailure(result["Unanswered.BesideAnExpectedFailure/ws3"], "deadlock", "1,2");
  const Case& hung = result["Unanswered.TheTagsDiffer/ws2"];
  ExpectFailure(hung, "deadlock", "0,1");
  EXPECT_THAT(hung.text, testing::Not(HasSubstr("works on Gloo")));
}

TEST(WatchedBackends, AreNotAccusedOfTheirOwnWork) {
  ExpectAllPassed(RunTorchCases("OwnBackends.*"), 2);
  ExpectFailure(RunTorchCases("OwnBackend.*").only(), "misuse", "1");
}

TEST(Reuse, WhatATestHoldsOnToChangesNoVerdict) {
  ExpectAllPassed(RunTorchCases("Twice/*", "--ranktest_reuse"), 8);
  const Result stale = RunTorchCases("Stale.*", "--ranktest_reuse");
  EXPECT_TRUE(stale["Stale.Prepares/ws2"].passed());
  ExpectFailure(stale["Stale.WaitsForTheWrongWork/ws2"], "misuse", "0,1");
}

TEST(Growth, PolledTransfersShareAFewThreads) {
  ExpectAllPassed(RunTorchCases("Tags/*", "--ranktest_nccl_rules=off"), 2);
}

TEST(Growth, ALargeTensorIsComparedWithoutACopy) {
  const Result compared = RunTorchCases("Large.Small*");
  EXPECT_THAT(compared.only().text, HasSubstr("the first, at index [136314879], is 1 against 0"));
  if (UNDER_SANITIZER) return;  // It keeps freed memory.
  EXPECT_LT(compared.peak_kib - RunTorchCases("Large.Nothing").peak_kib, 30 << 10);
}

TEST(TensorValues, DifferByHoweverLittleAndOnlyThen) {
  const Result result = RunTorchCases("Nearly.*");
  ASSERT_EQ(result.cases.size(), 16);
  for (const auto& [name, entry] : result.cases)
    EXPECT_EQ(entry.cause, name.ends_with("true") ? "divergence" : "") << name << entry.text;
  EXPECT_EQ(result["Nearly.Lists/ws2/true"].failures.size(), 4);
  EXPECT_EQ(result["Nearly.EachDtype/ws2/true"].failures.size(), 15);
}

}  // namespace
}  // namespace outside
