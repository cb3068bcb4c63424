// The supervisor's end of the shell. Each line of standard input asks for a cell, or for the table
// of calls, and gets a line of JSON on standard output. What ranks print goes there too, and never
// starts with a brace.
#pragma once

#include <functional>
#include <future>

#include "harness/runner/report/case_report.h"
#include "harness/runner/supervisor/scheduler.h"

namespace ranktest::internal {

// Returns when the case has ended, as it does at the end of the input.
CaseReport ServeCells(Scheduler& scheduler, std::future<CaseRecord> ticket,
                      const std::function<CaseReport(CaseRecord)>& make_report);

}  // namespace ranktest::internal
