// What the runner asks of the front end that has given it the cases.
#pragma once

#include <functional>
#include <future>
#include <string>
#include <vector>

#include "harness/runner/report/case_report.h"
#include "harness/runner/supervisor/scheduler.h"

namespace ranktest::internal {

// Begins the parts of a running case, one after the other, and returns the report of its end.
using PartServer =
    std::function<CaseReport(Scheduler& scheduler, std::future<CaseRecord> whole_case,
                             const std::function<CaseReport(CaseRecord)>& make_report)>;

struct FrontEnd {
  // Turns the program's arguments into those that run this case alone.
  std::function<void(const CaseSpec& spec, std::vector<std::string>& arguments)> select_case;
  // A sentence that tells the user how to do so.
  std::string how_to_select;
  // If there is one, it sees each record before that is judged.
  std::function<void(CaseRecord& record)> review;
  // If there is one, cases are judged in parts.
  PartServer serve_parts;
};

}  // namespace ranktest::internal
