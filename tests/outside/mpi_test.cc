// GoogleTest programs with the emulated MPI.

#include "tests/tools/subject.h"

namespace outside {
namespace {

TEST(EmulatedMpi, GivesTheRightResultsAndNamesEachBug) {
  ExpectAllPassed(Execute({MPI_SUBJECT, "--ranktest_warnings=error", "--ranktest_timeout_scale=3"}),
                  UNDER_TSAN ? 40 : 41);
}

TEST(EmulatedMpi, CorrectProgramsPassWithoutTheChecksAndUnderSchedules) {
  for (const char* flag : {"--ranktest_check=off", "--ranktest_explore=2"}) {
    ExpectAllPassed(
        Execute({MPI_SUBJECT, "--gtest_filter=Mpi.*", flag, "--ranktest_timeout_scale=3"}), 11);
    if (UNDER_SANITIZER) break;
  }
}

TEST(MpiInMain, EachTestGetsFreshRanksAndOneResult) {
  const VerdictByCase of_ring{{"Ring.Sums/ws3", "passed"},
                              {"Ring.FailsOnOneRank/ws3", "assertion 1"},
                              {"Ring.Deadlocks/ws3", "deadlock 0,1,2"},
                              {"Ring.HasFreshRanks/ws3", "passed"}};
  EXPECT_EQ(VerdictsOf(Execute({PLAIN_MPI_SUITE, "--gtest_filter=Ring.*", "--ranktest_reuse"})),
            of_ring);
  VerdictByCase with_plain = of_ring;
  with_plain["Plain.HasAWorldOfOne"] = "passed";
  EXPECT_EQ(VerdictsOf(Execute({MPI_SUITE, "--gtest_filter=Ring.*:Plain.*"})), with_plain);
}

TEST(MpiInMain, TestsThatOnlyTheRanksKnowOfAreNotLeftOutInSilence) {
  const Result result =
      Execute({PLAIN_MPI_SUITE, "--gtest_filter=PerRank.*"}, {"ONE_TEST_PER_RANK=1"});
  ExpectFailure(result.only(), "setup", "0,1,2");
  ExpectInOrder(result.only().text, {"it has 7 tests, and the supervisor only 5", "ranktest-run"});
}

}  // namespace
}  // namespace outside
