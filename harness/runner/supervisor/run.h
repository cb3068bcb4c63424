// One run of a program: its set-up, its cluster if it has one, its cases and its end.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/runner/cluster/slot.h"
#include "harness/runner/report/summary.h"
#include "harness/runner/supervisor/supervisor.h"

namespace ranktest::internal {

class Run {
 public:
  // Checks and completes the settings. `cases` lists all that are to run, which may take time.
  // Throws UsageError, as the next two do.
  Run(Settings& settings, Surroundings surroundings, const FrontEnd& front_end,
      const std::function<std::vector<CaseSpec>()>& cases);

  // Returns as Launcher::StartForkServer() does. `prepare` runs in the fork server, and returns
  // whether that is to fork many times.
  Descriptor StartForkServer(const std::function<bool()>& prepare);
  // Returns at once with nothing, except on a slot other than 0, which it serves until the run
  // ends. The slots must agree on the `tests`.
  std::optional<int> JoinCluster(std::vector<std::string> tests);

  // Why the case cannot run, or nothing.
  std::string WhySkipped(const CaseSpec& spec) const;
  // Why the rest of a cluster's tests cannot run, or nothing.
  std::string ReasonToHalt();

  // For another process's UseRankServers().
  int fork_server() { return supervisor_.launcher().requests(); }
  void UseRankServers(std::vector<int> servers) {
    supervisor_.scheduler().UseRankServers(std::move(servers));
  }

  CaseReport RunCase(const CaseSpec& spec, const CasesAhead& later_cases);
  // Once the report is shown: passes on a signal that has interrupted the case.
  void PassSignalOn(const std::string& case_name);
  void DropCasesAhead() { supervisor_.DropCasesAhead(); }
  // Returns what went wrong as they exited.
  std::vector<Part> EndKeptRanks() { return supervisor_.EndKeptRanks(); }
  // Whether a case that may use GPUs has passed or failed.
  bool has_tried_gpus() const { return has_tried_gpus_; }
  // Prints the summary, unless the front end has its own, and dismisses the other slots.
  void End(bool failed, bool with_summary = true);

 private:
  const Settings& settings_;
  std::optional<Slot> slot_;
  Supervisor supervisor_;
  Summary summary_;
  bool has_tried_gpus_ = false;
};

// Ends the supervisor's process at once, with its output written.
[[noreturn]] void EndProgram(int status);

}  // namespace ranktest::internal
