// Some cases take several runs: one for each schedule, stage or swept call. This decides which, and
// makes one report of theirs. It knows nothing of processes.
#pragma once

#include <functional>
#include <optional>

#include "harness/runner/config/case_spec.h"
#include "harness/runner/report/case_report.h"

namespace ranktest::internal {

bool IsSeries(const CaseSpec& spec);

// `run` makes one run. A halt of the whole program fails it with the cause `setup`.
CaseReport RunSeries(const CaseSpec& spec, const std::function<CaseReport(const CaseSpec&)>& run);

}  // namespace ranktest::internal
