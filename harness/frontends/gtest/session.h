// The supervisor's side of a GoogleTest run: which cases are to come, and how the run ends.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "harness/frontends/gtest/case_queue.h"
#include "harness/frontends/gtest/catalog.h"
#include "harness/runner/supervisor/run.h"

namespace ranktest::internal {

class Session {
 public:
  // Throws UsageError if it is not, and the run should have used GPUs.
  static bool IsNeeded(const Settings& settings, const Catalog& catalog);

  // As those of Run.
  Session(Settings& settings, const Catalog& catalog, const Surroundings& surroundings);
  Descriptor StartForkServer();
  std::optional<int> JoinCluster();

  CaseQueue& case_queue() { return case_queue_; }
  void BeginTest(const testing::TestInfo& test);
  // Runs the current test's case, and makes the report its result.
  void RunCase(const testing::TestInfo& test);
  void EndRanks();
  void EndIteration(const testing::UnitTest& unit);
  void End() { run_.End(failed_); }

 private:
  const Settings& settings_;
  const Catalog& catalog_;
  Run run_;
  CaseQueue case_queue_{catalog_,
                        [this](const CaseSpec& spec) { return run_.WhySkipped(spec).empty(); }};
  bool failed_ = false;
};

}  // namespace ranktest::internal
