// The results of ranktest-run in the two formats of GoogleTest.
#pragma once

#include <string>
#include <vector>

#include "harness/runner/report/case_report.h"

namespace ranktest::internal {

struct ProgramResult {
  std::string size_label;
  CaseReport report;
};

// The program stands for the suite, and each size for a test.
std::string AsXml(const std::string& program, const std::vector<ProgramResult>& results);
std::string AsJson(const std::string& program, const std::vector<ProgramResult>& results);

}  // namespace ranktest::internal
