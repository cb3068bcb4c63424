// The words for a rank's misuse of a call.
#pragma once

#include <string>

#include "harness/runner/protocol/event.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

// The places are those of the call and of what touched its tensor. They may be empty.
std::string DescribeMisuse(const Misused& misused, const RankSet& ranks,
                           const std::string& call_place, const std::string& by_place);

}  // namespace ranktest::internal
