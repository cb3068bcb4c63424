// Checks a test's options, and lays them over its fixture's and the run's settings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <ranktest/options.h>

#include "harness/runner/config/case_spec.h"

namespace ranktest::internal {

struct TestOptions {
  CaseSpec spec;  // What is common to all sizes.
  std::vector<int> world_sizes;
  bool states_sizes = false;
  std::vector<std::string> labels;
};

// Why the case of this size cannot run at all in this run, or nothing.
std::string ReasonToSkip(const CaseSpec& spec);

// Throws UsageError.
TestOptions ReadOptions(const Settings& settings, const Options& fixture, const Options& own);

// For the code that uses emulated GPUs outside ranks. `plain_options` are those that
// ranktest_distribute() gives to plain tests, if it does.
CaseSpec SpecOfLocalCase(const Settings& settings, const std::optional<Options>& plain_options);

}  // namespace ranktest::internal
