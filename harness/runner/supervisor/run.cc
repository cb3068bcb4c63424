#include "harness/runner/supervisor/run.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "harness/runner/config/platform.h"
#include "harness/runner/config/test_options.h"
#include "harness/runner/rank/emulator.h"
#include "harness/runner/rank/exit_reporting.h"
#include "harness/runner/rank/runtime.h"
#include "harness/support/os/early_exit.h"
#include "harness/support/os/openmp.h"
#include "harness/support/os/process.h"
#include "harness/support/os/program.h"
#include "harness/support/os/tracing.h"
#include "harness/support/os/tuning.h"
#include "harness/support/stacks/threads.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

// Set by a SIGTERM that reaches slot 0 outside a case.
std::atomic<bool> terminated{false};

// Makes the folder, and its path absolute.
void PrepareFolder(const std::string& flag, std::string& folder,
                   const std::filesystem::path& start_dir) {
  if (folder.empty()) return;
  folder = (start_dir / folder).lexically_normal();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error)
    throw UsageError("cannot use " + folder + " for --ranktest_" + flag + ": " + error.message() +
                     ".");
}

// A user of strace or ltrace sets no breakpoint.
void TellDebuggerOfRanks() {
  const std::string tracer = TracerName();
  if (tracer.empty() || tracer.ends_with("trace")) return;
  std::cout << "ranktest: " << tracer
            << " is attached to this process, but distributed tests run in other processes, so it "
               "will not stop in them.\nTo stop there, run the program by itself with "
               "--ranktest_debug=0. To use your own debugger, also add --ranktest_debug_mode=wait, "
               "and attach it to the process that is named.\n";
}

std::string ObstacleToForks() {
  if (ThreadIds().size() > 1) return "threads";
  Emulator* const emulator = InstalledEmulator();
  return emulator != nullptr && emulator->HoldsSharedMemory() ? "pinned or managed memory" : "";
}

// Checks and completes the settings, now that there is something to run.
Surroundings PrepareRun(Settings& settings, Surroundings surroundings, const FrontEnd& front_end,
                        const std::function<std::vector<CaseSpec>()>& cases) {
  PrepareFolder("log_dir", settings.log_dir, surroundings.start_dir);
  PrepareFolder("trace", settings.trace, surroundings.start_dir);
  if (settings.cluster) PrepareFolder("shared_dir", settings.shared_dir, surroundings.start_dir);
  if (settings.debug == DebugMode::kOff) {
    TellDebuggerOfRanks();
  } else {
    for (const CaseSpec& spec : cases()) CheckDebuggable(spec, front_end.how_to_select);
  }
  if (!settings.wrapper.empty()) {
    surroundings.wrapper = settings.wrapper;
    surroundings.wrapper.front() = FindProgram(settings.wrapper.front());
    if (surroundings.wrapper.front().empty())
      throw UsageError("there is no program " + settings.wrapper.front() +
                       " for --ranktest_wrapper.");
    surroundings.wrapper_ranks.assign(settings.wrapper_ranks.begin(), settings.wrapper_ranks.end());
    const auto has_one = [&](const CaseSpec& spec) {
      return surroundings.wrapper_ranks.back() < spec.world_size;
    };
    if (!settings.wrapper_ranks.empty() && std::ranges::none_of(cases(), has_one)) {
      throw UsageError("no selected case has a rank " +
                       std::to_string(surroundings.wrapper_ranks.back()) +
                       " for --ranktest_wrapper_ranks.");
    }
  }
  if (const std::string obstacle = ObstacleToForks();
      settings.launch == LaunchKind::kFork && !obstacle.empty() && !surroundings.is_interpreter &&
      surroundings.interpreter.empty()) {
    settings.launch = LaunchKind::kSpawn;
    std::cout
        << "ranktest: this program has " << obstacle
        << " before its first test, so forking is unsafe. Ranks are spawned instead, which is "
           "slower.\n";
  }
  if (!settings.cluster && !settings.slot.launcher.empty() && settings.slot.size > 1 &&
      settings.slot.rank == 0) {
    std::cout << "ranktest: " << settings.slot.launcher << " has started " << settings.slot.size
              << " copies of this program, and each runs all tests by itself. To run them "
                 "together, add --ranktest_cluster.\n";
  }
  return surroundings;
}

StoreServer StoreServerOfRuntime() {
  Runtime* const runtime = InstalledRuntime();
  return runtime != nullptr ? std::bind_front(&Runtime::ServeStore, runtime) : StoreServer();
}

}  // namespace

Run::Run(Settings& settings, Surroundings surroundings, const FrontEnd& front_end,
         const std::function<std::vector<CaseSpec>()>& cases)
    : settings_(settings),
      supervisor_(settings, PrepareRun(settings, std::move(surroundings), front_end, cases),
                  StoreServerOfRuntime(), front_end) {}

Descriptor Run::StartForkServer(const std::function<bool()>& prepare) {
  NoteInheritance();
  return supervisor_.launcher().StartForkServer([&] {
    const bool forks_often = prepare() && !settings_.reuse;
    SharedCallerFinder();
    PrepareEarlyExits();
    if (Emulator* const emulator = InstalledEmulator()) emulator->BeforeForks();
    if (!forks_often) return;
    if (Runtime* const runtime = InstalledRuntime()) runtime->BeforeManyForks();
    CollapseHeap();
  });
}

std::optional<int> Run::JoinCluster(std::vector<std::string> tests) {
  Slot& slot = slot_.emplace(settings_, supervisor_.launcher().surroundings(), std::move(tests));
  if (settings_.slot.rank != 0) return slot.Serve(supervisor_.launcher());
  slot.Gather();
  supervisor_.scheduler().UseCluster(slot);
  // A launcher sends it some seconds before it kills, which is the time to write the report.
  std::signal(SIGTERM, [](int) { terminated = true; });
  return std::nullopt;
}

std::string Run::WhySkipped(const CaseSpec& spec) const {
  std::string reason = ReasonToSkip(spec);
  if (!reason.empty() || !slot_) return reason;
  return ClusterObstacle(spec, slot_->cluster().members, !settings_.shared_dir.empty());
}

std::string Run::ReasonToHalt() {
  if (!slot_) return "";
  if (supervisor_.scheduler().cluster_broken()) return "the job has lost a slot.";
  const int signal = terminated ? SIGTERM : supervisor_.scheduler().interruption();
  return signal == 0 ? "" : SignalName(signal) + " has ended the job.";
}

CaseReport Run::RunCase(const CaseSpec& spec, const CasesAhead& later_cases) {
  CaseReport report;
  if (const std::string reason = WhySkipped(spec); reason.empty()) {
    report = supervisor_.Run(spec, later_cases);
  } else {
    report.outcome = Outcome::kSkipped;
    report.parts = {{spec.file, spec.line, reason}};
  }
  has_tried_gpus_ = has_tried_gpus_ || (MayUseGpus(spec) && report.outcome != Outcome::kSkipped);
  if (supervisor_.scheduler().interruption() != 0) DropCasesAhead();
  summary_.Add(spec.name, report);
  return report;
}

void Run::PassSignalOn(const std::string& case_name) {
  const int signal = supervisor_.scheduler().interruption();
  if (signal == 0 || slot_) return;
  std::cerr << "ranktest: " << SignalName(signal) << " ends the run, at " << case_name << ".\n";
  FlushStreams();
  supervisor_.scheduler().ForgetInterruption();
  std::raise(signal);
}

void Run::End(bool failed, bool with_summary) {
  if (with_summary) std::cout << summary_.Text();
  FlushStreams();
  // Only now that the reports are written: a launcher kills the whole job once one slot fails.
  if (slot_) slot_->Dismiss({failed ? EXIT_FAILURE : EXIT_SUCCESS, ReasonToHalt()});
}

void EndProgram(int status) {
  FlushStreams();
  RemoveOpenMpMarker(getpid());
  _exit(status);
}

}  // namespace ranktest::internal
