// ranktest_distribute(): makes cases of tests that were written with GoogleTest's own macros.
#pragma once

#include <vector>

#include "harness/frontends/gtest/catalog.h"
#include "harness/runner/config/test_options.h"

namespace ranktest::internal {

// What such tests get in place of their own. With no sizes, or 0 GPUs, they get the run's.
Options OptionsOfPlainTests(const std::vector<int>& world_sizes, int gpus);

// Replaces each plain test by a case for each size. All tests must have been registered, and none
// been filtered.
void DistributeTests(Catalog& catalog, const TestOptions& options);

// In the supervisor, once ranks no longer come from it: the program's Environments and the hooks of
// its suites hold start-up code, and are left to the ranks. Throws UsageError, also for a test that
// was registered too late to be distributed.
void LeaveStartUpToRanks(const Catalog& catalog);

}  // namespace ranktest::internal
