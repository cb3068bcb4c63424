// ExpectFailure("regex"), which turns a report around.
#pragma once

#include <string>

#include "harness/report/case_report.h"

namespace ranktest::internal {

// Throws UsageError unless it is a POSIX extended regular expression.
void CheckPattern(const std::string& pattern);

void ApplyExpectedFailure(const CaseSpec& spec, const Rerun& rerun, CaseReport& report);

}  // namespace ranktest::internal
