// The supervisor's side: the settings of a run, its cases, and the code that runs outside ranks.
#pragma once

#include <list>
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

  // The rerun line is these words and the case's filter, or the script.
  void SetCommand(const Words& command);
  // Each has a fork server of its own. With an `interpreter`, its ranks run the script, and may be
  // started by those words.
  Run& AddRun(const Words& interpreter);
  // Returns as Launcher::StartForkServer() does.
  Descriptor StartForkServer(Run& run, bool forks_often);
  // For a script.
  void BeginResults(const std::string& name) { results_.emplace(line_, settings_, name); }
  void Show(const CaseSpec& spec, const CaseReport& report);
  // Of all runs.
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
  Words command_;
  std::list<Run> runs_;
};

}  // namespace ranktest::internal::python
