// Takes the findings out of a record that the user has suppressed.
#pragma once

#include "harness/runner/config/suppressions.h"
#include "harness/runner/report/case_record.h"

namespace ranktest::internal {

// It adds the stacks that it needs to `symbols`, and counts the matches of each suppression.
void Suppress(Suppressions& suppressions, SymbolTable& symbols, CaseRecord& record);

}  // namespace ranktest::internal
