// The few lines with which a run ends.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/runner/report/case_report.h"

namespace ranktest::internal {

class Summary {
 public:
  void Add(const std::string& name, const CaseReport& report);

  // Nothing for a single case that says it all itself.
  std::string Text() const;

 private:
  std::uint64_t cases_ = 0;
  std::uint64_t skipped_ = 0;
  std::map<std::string, std::vector<std::string>> failed_;  // By cause.
  std::vector<std::string> flaky_;
  std::multimap<std::chrono::milliseconds, std::string, std::greater<>> slowest_;
};

}  // namespace ranktest::internal
