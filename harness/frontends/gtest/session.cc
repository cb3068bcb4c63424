#include "harness/frontends/gtest/session.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <functional>
#include <iostream>

#include "harness/frontends/gtest/proxy_test.h"
#include "harness/frontends/gtest/shelf.h"
#include "harness/frontends/gtest/test_options.h"
#include "harness/runner/config/platform.h"
#include "harness/runner/rank/exit_reporting.h"
#include "harness/runner/rank/runtime.h"
#include "harness/support/os/early_exit.h"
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

std::vector<const testing::TestInfo*> TestsToRun() {
  std::vector<const testing::TestInfo*> tests = SelectedTests();
  std::erase_if(tests, [](const auto* test) { return !test->should_run(); });
  return tests;
}

std::vector<CaseSpec> CasesToRun(const Catalog& catalog) {
  std::vector<CaseSpec> cases;
  for (const testing::TestInfo* test : TestsToRun()) {
    if (catalog.Find(*test) != nullptr) cases.push_back(catalog.SpecOf(*test));
  }
  return cases;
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
  Runtime* const runtime = InstalledRuntime();
  return runtime != nullptr && runtime->HoldsSharedMemory() ? "pinned or managed memory" : "";
}

// Checks and completes the settings, now that there is something to run.
Surroundings PrepareRun(Settings& settings, const Catalog& catalog, Surroundings surroundings) {
  PrepareFolders(settings, surroundings.start_dir);
  if (settings.debug != DebugMode::kOff)
    std::ranges::for_each(CasesToRun(catalog), CheckDebuggable);
  if (settings.debug == DebugMode::kOff) TellDebuggerOfRanks();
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
    if (!settings.wrapper_ranks.empty() && std::ranges::none_of(CasesToRun(catalog), has_one)) {
      throw UsageError("no selected case has a rank " +
                       std::to_string(surroundings.wrapper_ranks.back()) +
                       " for --ranktest_wrapper_ranks.");
    }
  }
  if (const std::string obstacle = ObstacleToForks();
      settings.launch == LaunchKind::kFork && !obstacle.empty()) {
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

// Under ctest, and in a shard, this process has only a part of the job.
bool MustUseGpus(const Settings& settings) {
  const char* const shards = std::getenv("GTEST_TOTAL_SHARDS");
  return settings.require_gpus && !settings.ctest_case &&
         (shards == nullptr || Trim(shards) == "1");
}

constexpr const char* kNothingOnGpus =
    "no case has run on a GPU. That is a failure under --ranktest_require_gpus.";

StoreServer StoreServerOfRuntime() {
  Runtime* const runtime = InstalledRuntime();
  return runtime != nullptr ? std::bind_front(&Runtime::ServeStore, runtime) : StoreServer();
}

}  // namespace

bool Session::IsNeeded(const Settings& settings, const Catalog& catalog) {
  const auto is_case = [&](const auto* test) { return catalog.Find(*test) != nullptr; };
  if (settings.cluster || std::ranges::any_of(TestsToRun(), is_case)) return true;
  if (MustUseGpus(settings)) throw UsageError(kNothingOnGpus);
  return false;
}

Session::Session(Settings& settings, const Catalog& catalog, const Surroundings& surroundings)
    : settings_(settings),
      catalog_(catalog),
      supervisor_(settings, PrepareRun(settings, catalog, surroundings), StoreServerOfRuntime()) {}

Descriptor Session::StartForkServer() {
  constexpr int kManyCases = 4;
  NoteInheritance();
  return supervisor_.launcher().StartForkServer([this] {
    const bool forks_often =
        !settings_.reuse && (testing::UnitTest::GetInstance()->test_to_run_count() >= kManyCases ||
                             GTEST_FLAG_GET(repeat) != 1 ||
                             std::ranges::any_of(CasesToRun(catalog_), [](const CaseSpec& spec) {
                               return MostRuns(spec) >= kManyCases;
                             }));
    ShelveTests();
    SharedCallerFinder();
    PrepareEarlyExits();
    if (!forks_often) return;
    if (Runtime* const runtime = InstalledRuntime()) runtime->BeforeManyForks();
    CollapseHeap();
  });
}

std::optional<int> Session::JoinCluster() {
  if (!settings_.cluster) return std::nullopt;
  std::vector<std::string> names;
  for (const testing::TestInfo* test : TestsToRun()) names.push_back(FullName(*test));
  Slot& slot = slot_.emplace(settings_, supervisor_.launcher().surroundings(), std::move(names));
  if (settings_.slot.rank != 0) return slot.Serve(supervisor_.launcher());
  slot.Gather();
  supervisor_.scheduler().UseCluster(slot);
  // A launcher sends it some seconds before it kills, which is the time to write the report.
  std::signal(SIGTERM, [](int) { terminated = true; });
  return std::nullopt;
}

std::string Session::WhySkipped(const CaseSpec& spec) const {
  std::string reason = ReasonToSkip(spec);
  if (!reason.empty() || !slot_) return reason;
  return ClusterObstacle(spec, slot_->cluster().members, !settings_.shared_dir.empty());
}

std::string Session::ReasonToHalt() {
  if (!slot_) return "";
  if (supervisor_.scheduler().cluster_broken()) return "the job has lost a slot.";
  const int signal = terminated ? SIGTERM : supervisor_.scheduler().interruption();
  return signal == 0 ? "" : SignalName(signal) + " has ended the job.";
}

void Session::BeginTest(const testing::TestInfo& test) {
  if (const std::string reason = ReasonToHalt(); !reason.empty()) {
    Replay(Outcome::kSkipped, {test.file(), test.line(), "Not run: " + reason});
  }
}

void Session::RunCase(const testing::TestInfo& test) {
  const CaseSpec spec = catalog_.SpecOf(test);
  CaseReport report;
  if (const std::string reason = WhySkipped(spec); reason.empty()) {
    report = supervisor_.Run(spec, case_queue_.From(spec.name));
  } else {
    report.outcome = Outcome::kSkipped;
    report.parts = {{spec.file, spec.line, reason}};
  }
  tried_gpus_ = tried_gpus_ || (MayUseGpus(spec) && report.outcome != Outcome::kSkipped);
  const bool is_last = report.outcome == Outcome::kFailed &&
                       (GTEST_FLAG_GET(fail_fast) || GTEST_FLAG_GET(throw_on_failure));
  const int signal = supervisor_.scheduler().interruption();
  if (is_last || signal != 0) supervisor_.DropCasesAhead();
  summary_.Add(spec.name, report);
  Replay(spec.name, report, settings_.github_workspace);
  if (signal == 0 || slot_) return;
  std::cerr << "ranktest: " << SignalName(signal) << " ends the run, at " << spec.name << ".\n";
  FlushStreams();
  supervisor_.scheduler().ForgetInterruption();
  std::raise(signal);
}

void Session::EndRanks() {
  supervisor_.DropCasesAhead();
  for (const Part& part : supervisor_.EndKeptRanks()) Replay(Outcome::kFailed, part);
  const std::string reason = ReasonToHalt();
  if (!reason.empty() && testing::UnitTest::GetInstance()->Passed())
    Replay(Outcome::kFailed, {"ranktest", -1, "Not all tests were run: " + reason});
  if (MustUseGpus(settings_) && !tried_gpus_ && testing::UnitTest::GetInstance()->Passed())
    Replay(Outcome::kFailed, {"ranktest", -1, std::string("In this run, ") + kNothingOnGpus});
}

void Session::EndIteration(const testing::UnitTest& unit) {
  supervisor_.DropCasesAhead();
  failed_ = failed_ || unit.Failed();
}

void Session::End() {
  std::cout << summary_.Text();
  FlushStreams();
  // Only now that the reports are written: a launcher kills the whole job once one slot fails.
  if (slot_) slot_->Dismiss({failed_ ? EXIT_FAILURE : EXIT_SUCCESS, ReasonToHalt()});
}

}  // namespace ranktest::internal
