// The supervisor's side of a GoogleTest run: which cases are to come, and how the run ends.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "harness/frontends/gtest/case_queue.h"
#include "harness/frontends/gtest/catalog.h"
#include "harness/runner/cluster/slot.h"
#include "harness/runner/report/summary.h"
#include "harness/runner/supervisor/supervisor.h"

namespace ranktest::internal {

class Session {
 public:
  // Throws UsageError if it is not, and the run should have used GPUs.
  static bool IsNeeded(const Settings& settings, const Catalog& catalog);

  // These three throw UsageError. The second returns as Launcher::StartForkServer() does. The third
  // returns at once with nothing, except on a slot other than 0, which it serves until the run
  // ends.
  Session(Settings& settings, const Catalog& catalog, const Surroundings& surroundings);
  Descriptor StartForkServer();
  std::optional<int> JoinCluster();

  CaseQueue& case_queue() { return case_queue_; }
  void BeginTest(const testing::TestInfo& test);
  // Runs the current test's case, and makes the report its result.
  void RunCase(const testing::TestInfo& test);
  void EndRanks();
  void EndIteration(const testing::UnitTest& unit);
  void End();

 private:
  std::string WhySkipped(const CaseSpec& spec) const;

  // Why the rest of a cluster's tests cannot run, or nothing.
  std::string ReasonToHalt();

  const Settings& settings_;
  const Catalog& catalog_;
  std::optional<Slot> slot_;
  Supervisor supervisor_;
  CaseQueue case_queue_{catalog_,
                        [this](const CaseSpec& spec) { return WhySkipped(spec).empty(); }};
  Summary summary_;
  bool failed_ = false;
  bool tried_gpus_ = false;  // A case that may use GPUs has passed or failed.
};

}  // namespace ranktest::internal
