// Writes a case's timeline in Chrome's trace format, which Perfetto opens.
#pragma once

#include <ostream>

#include "harness/runner/report/places.h"

namespace ranktest::internal {

// Each rank is a process with its phases, its waits and its calls. What never ended lasts until
// the end of the case and is marked as unfinished.
void WriteTrace(const CaseRecord& record, const Places& places, std::ostream& out);

}  // namespace ranktest::internal
