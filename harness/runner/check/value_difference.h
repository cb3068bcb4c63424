// Compares two values of EXPECT_SAME_ON_ALL_RANKS, and says how they differ.
#pragma once

#include <optional>
#include <string>

#include "harness/runner/check/value_queue.h"

namespace ranktest::internal {

// Nothing if no two numbers are further apart than `tolerance` and all else is equal. NaN equals
// NaN. The text has the form "<about a> against <about b>".
std::optional<std::string> DescribeDifference(const StoredValue& a, const StoredValue& b,
                                              double tolerance);

// Nothing unless a printer made its stream fail, so that the rest of the value is unknown.
std::optional<std::string> DescribeFailedPrint(const StoredValue& value);

}  // namespace ranktest::internal
