#include "harness/runner/supervisor/series.h"

#include <gmock/gmock.h>

namespace ranktest::internal::series {
namespace {

CaseReport Ended(Outcome outcome, Cause cause = Cause::kAssertion) {
  CaseReport report;
  report.outcome = outcome;
  report.cause = cause;
  if (outcome == Outcome::kFailed) report.parts = {{"", 0, "failed"}};
  return report;
}

TEST(RunSeries, StopsAtTheFirstScheduleThatFailsAndKeepsEarlierWarnings) {
  CaseSpec spec;
  spec.explore = 9;
  int runs = 0;
  const CaseReport report = RunSeries(spec, [&](const CaseSpec&) {
    CaseReport one = Ended(++runs == 3 ? Outcome::kFailed : Outcome::kPassed);
    if (runs < 3) one.notes = "warning\n";
    return one;
  });
  EXPECT_EQ(runs, 3);
  EXPECT_EQ(report.outcome, Outcome::kFailed);
  EXPECT_EQ(report.notes, "warning\n");
}

TEST(RunSeries, IgnoresTheRunThatEndsASweepUnlessItCouldNotBeMade) {
  CaseSpec spec;
  spec.faults = {{FaultKind::kKill, 0, 0, {}}};
  for (const Cause last : {Cause::kTimeout, Cause::kSetup}) {
    const CaseReport report = RunSeries(spec, [&](const CaseSpec& one) {
      if (one.faults[0].call > 2) return Ended(Outcome::kFailed, last);
      CaseReport recovered = Ended(Outcome::kPassed);
      recovered.fired = {0};
      return recovered;
    });
    EXPECT_EQ(report.outcome, last == Cause::kSetup ? Outcome::kFailed : Outcome::kPassed);
  }
}

}  // namespace
}  // namespace ranktest::internal::series
