// ExpectFailure("regex"), which turns a verdict around.
#pragma once

#include <functional>

#include "harness/verdict/verdict.h"

namespace ranktest::internal {

// A failed case passes if `matches` holds for one of its failures, and every crash, exit, hang and
// failure of the set-up matches too or follows from one that does. Otherwise those that do not are
// left as its failures. A case that had passed fails.
void ApplyExpectedFailure(const std::function<bool(const Failure&)>& matches, Verdict& verdict);

}  // namespace ranktest::internal
