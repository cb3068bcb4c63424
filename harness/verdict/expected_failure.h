// ExpectFailure("regex"), which turns a verdict around.
#pragma once

#include <functional>

#include "harness/verdict/verdict.h"

namespace ranktest::internal {

// A failed case passes if `matches` holds for one of its faults, and every crash, exit, hang and
// failure of the set-up matches too or follows from one that does. Otherwise those that do not are
// left as its faults. A case that had passed fails.
void ApplyExpectedFailure(const std::function<bool(const Fault&)>& matches, Verdict& verdict);

}  // namespace ranktest::internal
