// Compares two values of EXPECT_SAME_ON_ALL_RANKS, and says how they differ.
#pragma once

#include <optional>
#include <string>

#include "harness/model/shared_value.h"

namespace ranktest::internal {

// Nothing if no two numbers are further apart than `tolerance` and all else is equal. NaN equals
// NaN. The text has the form "<about a> against <about b>".
std::optional<std::string> DescribeDifference(const SharedValue& a, const SharedValue& b,
                                              double tolerance);

}  // namespace ranktest::internal
