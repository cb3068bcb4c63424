// The words for what the emulated GPU finds.
#pragma once

#include <string>

#include "harness/runner/protocol/event.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

// `earlier` and `later` name the lines of the two uses, and are empty where those are not known.
std::string DescribeBadAccess(const BadAccess& access, const RankSet& ranks,
                              const std::string& earlier, const std::string& later);

}  // namespace ranktest::internal
