// The words for each kind of failure.
#pragma once

#include <string>

#include "harness/runner/report/places.h"
#include "harness/runner/verdict/verdict.h"

namespace ranktest::internal {

// One result as GoogleTest takes it.
struct Part {
  std::string file;
  int line = 0;
  std::string message;
};

// Where the failure has no line of its own, it gets the test's.
Part DescribeFailure(const Failure& failure, const Verdict& verdict, const CaseRecord& record,
                     const Places& places);

// Such as "rank 1 died of SIGSEGV".
std::string DescribeDeath(const RankSet& ranks, const Death& death);

std::string SignalName(int signal);

}  // namespace ranktest::internal
