// From a command line to cases, and from their reports to what is shown and written.
#pragma once

#include <string>
#include <vector>

#include "harness/frontends/program/command_line.h"
#include "harness/frontends/program/result_file.h"
#include "harness/runner/config/case_spec.h"

namespace ranktest::internal {

// All of these throw UsageError.
Settings SettingsOf(const CommandLine& line);
std::vector<CaseSpec> CasesOf(const CommandLine& line, const Settings& settings,
                              const std::string& name);

class ProgramResults {
 public:
  // Empties the files of reports.
  ProgramResults(const CommandLine& line, const Settings& settings, std::string name);

  // Prints the report, and writes the files again.
  void Add(const CaseSpec& spec, const CaseReport& report);
  bool failed() const { return failed_; }

 private:
  void WriteFiles() const;

  const Settings& settings_;
  std::string name_;
  std::vector<std::string> files_;
  std::vector<ProgramResult> results_;
  bool failed_ = false;
};

}  // namespace ranktest::internal
