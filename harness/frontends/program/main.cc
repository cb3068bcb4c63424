// ranktest-run: each rank of its case is a program of the user's, with the emulator loaded into it.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "harness/frontends/program/command_line.h"
#include "harness/frontends/program/program_file.h"
#include "harness/frontends/program/program_input.h"
#include "harness/frontends/program/result_file.h"
#include "harness/runner/config/platform.h"
#include "harness/runner/config/test_options.h"
#include "harness/runner/report/github.h"
#include "harness/runner/report/printable.h"
#include "harness/runner/supervisor/run.h"
#include "harness/support/base/limits.h"
#include "harness/support/os/environment.h"

namespace ranktest::internal {
namespace {

Settings SettingsOf(const CommandLine& line) {
  Settings settings = ReadSettings(line.flags, CurrentEnvironment());
  if (settings.help) return settings;
  SettleBackend(settings, /*has_nccl=*/false, /*has_emulated_gpu=*/true);
  if (!IsGiven(settings, "output")) settings.output = OutputMode::kAll;
  // The ranks are spawned in any case.
  settings.launch = LaunchKind::kFork;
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

void Show(const CaseSpec& spec, const CaseReport& report, const std::string& name,
          const std::string& github_workspace) {
  const bool has_passed = report.outcome == Outcome::kPassed;
  std::string text = report.notes + AsPrinted(report.parts) + "ranktest: " + name +
                     (has_passed ? " passed on " : " failed on ") +
                     Count(static_cast<std::uint64_t>(spec.world_size), "rank") +
                     (has_passed ? "" : " (" + std::string(CauseName(report.cause)) + ")") +
                     ", in " + FormatDuration(report.duration) + ".\n";
  if (!github_workspace.empty()) {
    text = WithoutWorkflowCommands(text);
    if (!has_passed) text += Annotation(spec.name, report.parts.front(), github_workspace);
  }
  std::cout << text << std::flush;
}

void WriteReports(const std::vector<std::string>& files, const std::string& name,
                  const std::vector<ProgramResult>& results) {
  for (const std::string& path : files) {
    std::error_code ignored;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
    std::ofstream file(path);
    // Until there is a result, an old one must not stand for it.
    if (!results.empty()) file << (Lower(path).ends_with(".xml") ? AsXml : AsJson)(name, results);
    if (!file.flush())
      throw UsageError("cannot write " + path + ": " + std::generic_category().message(errno) +
                       ".");
  }
}

int RunProgram(const std::string& own_name, const CommandLine& line) {
  Settings settings = SettingsOf(line);
  if (line.help || settings.help) {
    std::cout << (line.help ? HelpOfRanktestRun() : HelpText());
    return EXIT_SUCCESS;
  }
  if (line.program.empty())
    throw UsageError("no program is given. For example: ranktest-run -n 4 ./solver");
  CheckProgram(line.program.front());
  const std::string name =
      Printable(std::filesystem::path(line.program.front()).filename().string());
  std::vector<CaseSpec> cases = CasesOf(line, settings, name);
  const bool writes_reports = !settings.cluster || settings.slot.rank == 0;
  if (writes_reports) WriteReports(line.reports, name, {});

  ProgramInput input(settings.debug == DebugMode::kOff || settings.debug == DebugMode::kWait);
  Surroundings surroundings;
  surroundings.arguments = line.kept;
  surroundings.arguments.insert(surroundings.arguments.begin(), own_name);
  surroundings.environment = WithEmulator(CurrentEnvironment());
  surroundings.start_dir = std::filesystem::current_path();
  surroundings.program = line.program;
  surroundings.input = input.descriptor();
  surroundings.like_mpirun = true;
  const FrontEnd front_end{[](const CaseSpec& /*spec*/, std::vector<std::string>& /*arguments*/) {},
                           "Choose the number of ranks with -n.",
                           [&](CaseRecord& /*record*/) { input.Rewind(); },
                           {}};
  Run run(settings, std::move(surroundings), front_end, [&] { return cases; });
  run.StartForkServer([&] {
    input.LeaveToSupervisor();
    return false;
  });
  if (const std::optional<int> status = settings.cluster ? run.JoinCluster({name}) : std::nullopt)
    return *status;
  input.StartForwarding();

  std::vector<ProgramResult> results;
  bool failed = false;
  for (const CaseSpec& spec : cases) {
    const CaseReport& report =
        results.emplace_back(ProgramResult{SizeLabel(spec), run.RunCase(spec, {})}).report;
    failed = failed || report.outcome != Outcome::kPassed;
    Show(spec, report, name, settings.github_workspace);
    WriteReports(line.reports, name, results);
    run.PassSignalOn(spec.name);
  }
  if (settings.suppressions) std::cout << DescribeUnused(*settings.suppressions);
  run.End(failed);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace
}  // namespace ranktest::internal

int main(int argc, char** argv) try {
  return ranktest::internal::RunProgram(
      argv[0], ranktest::internal::ReadCommandLine({argv + 1, argv + argc}));
} catch (const ranktest::internal::UsageError& error) {
  std::cerr << "ranktest-run: " << error.what() << "\nranktest-run --help lists the options.\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "ranktest-run: " << error.what() << "\n";
  return EXIT_FAILURE;
}
