// ranktest-run: each rank of its case is a program of the user's, with the emulator loaded into it.

#include <filesystem>
#include <iostream>

#include "harness/frontends/program/program_cases.h"
#include "harness/frontends/program/program_file.h"
#include "harness/frontends/program/program_input.h"
#include "harness/frontends/program/python_script.h"
#include "harness/runner/report/printable.h"
#include "harness/runner/supervisor/run.h"
#include "harness/support/os/environment.h"

namespace ranktest::internal {
namespace {

constexpr const char* kUsage =
    "Usage: ranktest-run [OPTION...] PROGRAM [ARGUMENT...]\n\n"
    "Runs a program that was built for a cluster on this machine, with emulated GPUs, NCCL and "
    "MPI, and\nchecks it. A Python script goes to python -m ranktest.\n";

int RunProgram(const std::string& own_name, const std::vector<std::string>& words) {
  const CommandLine line = ReadCommandLine(words);
  HandOverIfPython(words, line.program);
  Settings settings = SettingsOf(line);
  // The ranks are spawned in any case.
  settings.launch = LaunchKind::kFork;
  if (line.help || settings.help) {
    std::cout << (line.help ? kUsage + HelpOnOptions() : HelpText());
    return EXIT_SUCCESS;
  }
  if (line.program.empty())
    throw UsageError("no program is given. For example: ranktest-run -n 4 ./solver");
  CheckProgram(line.program.front());
  const std::string name =
      Printable(std::filesystem::path(line.program.front()).filename().string());
  std::vector<CaseSpec> cases = CasesOf(line, settings, name);
  ProgramResults results(line, settings, name);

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

  for (const CaseSpec& spec : cases) {
    results.Add(spec, run.RunCase(spec, {}));
    run.PassSignalOn(spec.name);
  }
  if (settings.suppressions) std::cout << DescribeUnused(*settings.suppressions);
  run.End(results.failed());
  return results.failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace
}  // namespace ranktest::internal

int main(int argc, char** argv) try {
  return ranktest::internal::RunProgram(argv[0], {argv + 1, argv + argc});
} catch (const ranktest::internal::UsageError& error) {
  std::cerr << "ranktest-run: " << error.what() << "\nranktest-run --help lists the options.\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "ranktest-run: " << error.what() << "\n";
  return EXIT_FAILURE;
}
