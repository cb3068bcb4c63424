// The words for what the emulated GPU finds.
#pragma once

#include <functional>
#include <string>

#include "harness/runner/protocol/event.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

// `line_of` gives nothing for a site that is not known.
std::string DescribeBadAccess(const BadAccess& access, const RankSet& ranks,
                              const std::function<std::string(int site)>& line_of);

}  // namespace ranktest::internal
