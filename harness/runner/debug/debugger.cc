#include "harness/runner/debug/debugger.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>

#include <nlohmann/json.hpp>

#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/process.h"
#include "harness/support/os/program.h"
#include "harness/support/os/signals.h"

namespace ranktest::internal {

namespace {

constexpr const char* kScript =

#include "ranktest_gdb.inc"
    ;

}  // namespace

void CheckDebuggable(const CaseSpec& spec, const std::string& how_to_select) {
  for (const int rank : spec.debug_ranks) {
    if (rank < spec.world_size) continue;
    throw UsageError("cannot debug rank " + std::to_string(rank) + ": " + spec.name + " has only " +
                     Count(static_cast<std::uint64_t>(spec.world_size), "rank") + ". " +
                     how_to_select);
  }
  if (spec.debug != DebugMode::kStart && spec.debug != DebugMode::kFailure) return;
  const std::string way_out = " To attach a debugger yourself, add --ranktest_debug_mode=wait.";
  if (FindProgram("gdb").empty())
    throw UsageError("cannot debug: there is no gdb on PATH." + way_out);
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) {
    throw UsageError(
        "cannot debug: gdb needs a terminal, and this program's input or output is none." +
        way_out);
  }
}

Debugger::~Debugger() {
  if (pid_ == 0) return;
  // Ctrl-C is still meant for gdb.
  const SavedSignalAction saved(SIGINT);
  std::signal(SIGINT, SIG_IGN);
  Reap(pid_, kNoDeadline);
}

void Debugger::Attach(const CaseSpec& spec, const DebugNews& news, int first) {
  nlohmann::json ranks = nlohmann::json::array();
  for (const auto& [rank, process] : news.ranks) {
    ranks.push_back({{"rank", rank}, {"pid", process.pid}, {"held", news.held.contains(rank)}});
    if (spec.debug != DebugMode::kWait) continue;
    std::cout << "ranktest: rank " << rank << " waits for a debugger on " << process.machine
              << ", as process " << process.pid << ":\n  gdb -p " << process.pid << " -ex 'tbreak "
              << spec.body_function << "' -ex continue\n"
              << std::flush;
  }
  if (spec.debug == DebugMode::kWait) return;
  const nlohmann::json plan{{"ranks", ranks},
                            {"first", first},
                            {"body", spec.debug == DebugMode::kStart ? spec.body_function : ""}};
  try {
    const std::string script = folder_.emplace().path() / "ranktest.py";
    std::ofstream(script) << kScript;
    std::vector<std::string> environment = CurrentEnvironment();
    environment.push_back("RANKTEST_INTERNAL_DEBUG_PLAN=" + plan.dump());
    FlushStreams();
    pid_ = StartProgram({FindProgram("gdb"),
                         {"-q", "-x", script},
                         environment,
                         std::filesystem::current_path(),
                         STDIN_FILENO,
                         STDOUT_FILENO});
  } catch (const std::exception& error) {
    std::cerr << "ranktest: " << error.what() << "\n";
    failed_to_start_ = true;
  }
}

bool Debugger::TakeEnd() {
  if (pid_ == 0 || waitpid(pid_, nullptr, WNOHANG) == 0)
    return std::exchange(failed_to_start_, false);
  pid_ = 0;
  return true;
}

}  // namespace ranktest::internal
