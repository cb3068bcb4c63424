#include "harness/frontends/program/program_cases.h"

#include <filesystem>
#include <fstream>
#include <iostream>

#include "harness/runner/config/platform.h"
#include "harness/runner/config/test_options.h"
#include "harness/runner/report/github.h"
#include "harness/support/base/limits.h"
#include "harness/support/os/environment.h"

namespace ranktest::internal {

Settings SettingsOf(const CommandLine& line) {
  Settings settings = ReadSettings(line.flags, CurrentEnvironment());
  if (settings.help) return settings;
  SettleBackend(settings, /*has_nccl=*/false, /*has_emulated_gpu=*/true);
  if (!IsGiven(settings, "output")) settings.output = OutputMode::kAll;
  settings.reuse = false;
  settings.jobs = 1;
  return settings;
}

std::vector<CaseSpec> CasesOf(const CommandLine& line, const Settings& settings,
                              const std::string& name) {
  TestOptions options = ReadOptions(settings, {}, line.options);
  CaseSpec& spec = options.spec;
  spec.is_program = true;
  spec.file = line.program.front();
  spec.body_function = "main";
  // After a death or a freeze no deadlock can be proven.
  if (!IsGiven(settings, "timeout") && !TestsRecovery(spec)) spec.timeout = kNoDeadline;
  std::vector<CaseSpec> cases;
  for (const int size : options.world_sizes) {
    spec.world_size = size;
    spec.name = name + "/" + SizeLabel(spec);
    if (const std::string misfit = ReasonToSkip(spec); !misfit.empty()) throw UsageError(misfit);
    cases.push_back(spec);
  }
  return cases;
}

ProgramResults::ProgramResults(const CommandLine& line, const Settings& settings, std::string name)
    : settings_(settings), name_(std::move(name)), files_(line.reports) {
  if (settings.cluster && settings.slot.rank != 0) files_.clear();
  WriteFiles();
}

void ProgramResults::Add(const CaseSpec& spec, const CaseReport& report) {
  const bool has_passed = report.outcome == Outcome::kPassed;
  failed_ = failed_ || !has_passed;
  std::string text = report.notes + AsPrinted(report.parts) + "ranktest: " + name_ +
                     (has_passed ? " passed on " : " failed on ") +
                     Count(static_cast<std::uint64_t>(spec.world_size), "rank") +
                     (has_passed ? "" : " (" + std::string(CauseName(report.cause)) + ")") +
                     ", in " + FormatDuration(report.duration) + ".\n";
  if (!settings_.github_workspace.empty()) {
    text = WithoutWorkflowCommands(text);
    if (!has_passed)
      text += Annotation(spec.name, report.parts.front(), settings_.github_workspace);
  }
  std::cout << text << std::flush;
  results_.push_back({SizeLabel(spec), report});
  WriteFiles();
}

void ProgramResults::WriteFiles() const {
  for (const std::string& path : files_) {
    std::error_code ignored;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
    std::ofstream file(path);
    // Until there is a result, an old one must not stand for it.
    if (!results_.empty())
      file << (Lower(path).ends_with(".xml") ? AsXml : AsJson)(name_, results_);
    if (!file.flush())
      throw UsageError("cannot write " + path + ": " + std::generic_category().message(errno) +
                       ".");
  }
}

}  // namespace ranktest::internal
