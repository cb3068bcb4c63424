// A schedule in words.
#pragma once

#include <string>

#include "harness/runner/report/case_record.h"

namespace ranktest::internal {

// Its rule, and who got ahead of whom last. Empty for a case that ran under none.
std::string DescribeSchedule(const CaseRecord& record);

}  // namespace ranktest::internal
