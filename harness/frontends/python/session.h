// The supervisor's side: the settings of a run, its cases, and the code that runs outside ranks.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/frontends/program/program_cases.h"
#include "harness/frontends/program/program_input.h"
#include "harness/runner/supervisor/run.h"

namespace ranktest::internal::python {

using Words = std::vector<std::string>;

// There is one in a process, and it is never destroyed. Any of its functions may throw UsageError.
class Session {
 public:
  // `words` are as for ranktest-run.
  explicit Session(const Words& words);

  const CommandLine& line() const { return line_; }
  // As the user gave them.
  const Settings& settings() const { return given_; }

  // Code outside ranks sees so many GPUs.
  void OfferGpus(int count);
  // Such code is now in this test or script.
  void SetPlace(const std::string& name, const std::string& file, int line);
  // As LocalCase::EndPart().
  static std::optional<CaseReport> EndPart(bool ends_test);

  // `own` takes the place of the command line's options of the same names.
  std::vector<CaseSpec> CasesOfScript(const std::string& name, const Options& own) const;
  std::vector<CaseSpec> CasesOfTest(const Options& options) const;

  // Returns as Launcher::StartForkServer() does. The rerun line is `command` and the case's filter,
  // or the script. With an `interpreter`, ranks run that script, and may be started by those words.
  Descriptor Start(const Words& command, const Words& interpreter, bool forks_often);
  std::optional<int> JoinCluster(const Words& tests);
  CaseReport RunCase(const CaseSpec& spec);
  void PassSignalOn(const std::string& case_name) { run_->PassSignalOn(case_name); }
  // For a script.
  void BeginResults(const std::string& name) { results_.emplace(line_, settings_, name); }
  void Show(const CaseSpec& spec, const CaseReport& report);
  void End(bool failed);

 private:
  CommandLine line_;
  Settings given_;
  Settings settings_;
  Words environment_;
  Descriptor errors_;  // The standard error of the run.
  CaseSpec local_spec_;
  std::optional<ProgramInput> input_;
  std::optional<ProgramResults> results_;
  std::unique_ptr<Run> run_;
};

}  // namespace ranktest::internal::python
