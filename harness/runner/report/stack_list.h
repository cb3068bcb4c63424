// Shows where each rank was when the case ended.
#pragma once

#include <string>
#include <string_view>

#include "harness/runner/report/places.h"
#include "harness/runner/verdict/verdict.h"

namespace ranktest::internal {

// Such as "in SetUp()".
std::string_view DescribePhase(Phase phase);

// The phase and stacks of every rank, with equal ranks together and those in `first` first.
std::string ShowStacks(const std::vector<RankFate>& fates, const RankSet& first,
                       const Places& places);

// A line for each place at which threads kept their ranks from being stuck.
std::string ShowBusyThreads(const std::vector<RankFate>& fates, const Places& places);

// The innermost line of the user's at which the rank crashed, exited or was found.
Place LastPlace(const RankFate& fate, const Places& places);

}  // namespace ranktest::internal
