// ExpectFailure("regex"), which turns a verdict around.
#pragma once

#include <functional>
#include <set>

#include "harness/runner/verdict/verdict.h"

namespace ranktest::internal {

// A failed case passes if `matches` holds for one of its failures, and each other one matches too,
// is an assertion, or follows from a rank's early end. Otherwise those others are left as its
// failures. A case that had passed fails.
void ApplyExpectedFailure(const std::function<bool(const Failure&)>& matches, Verdict& verdict);

// Of a failed case: its first cause, and those that expecting the first would not excuse.
std::set<Cause> OwnCauses(const Verdict& verdict);

}  // namespace ranktest::internal
