// Takes a case from its specification to its report.
#pragma once

#include <map>
#include <span>
#include <string>

#include "harness/runner/debug/debugger.h"
#include "harness/runner/report/case_report.h"
#include "harness/runner/supervisor/front_end.h"
#include "harness/runner/supervisor/scheduler.h"

namespace ranktest::internal {

// The cases that will follow one.
struct CasesAhead {
  std::span<const CaseSpec> cases;
  std::size_t adjacent = 0;  // So many of them may start at once: nothing else runs before them.
  std::size_t done = 0;      // How many came before.
};

class Supervisor {
 public:
  Supervisor(const Settings& settings, Surroundings surroundings, StoreServer store_server,
             FrontEnd front_end);

  Launcher& launcher() { return launcher_; }
  Scheduler& scheduler() { return scheduler_; }

  CaseReport Run(const CaseSpec& spec, const CasesAhead& later_cases);

  // Stops the cases that were started ahead, and forgets them.
  void DropCasesAhead();

  // Returns what went wrong as they exited.
  std::vector<Part> EndKeptRanks();

 private:
  struct Ticket {
    std::string file_stem;
    std::future<CaseRecord> record;
  };

  Ticket Submit(Job job);
  Ticket TicketFor(const CaseSpec& spec, const CasesAhead& later_cases);
  bool MayForkAhead(int ranks) const;
  // All the runs of one attempt at a case. They go before those that wait.
  CaseReport RunNow(const CaseSpec& spec, const CasesAhead& later_cases);
  CaseRecord Await(const CaseSpec& spec, Ticket& ticket, const CasesAhead& later_cases);
  void ServeDebugger(const CaseSpec& spec, Debugger& debugger);
  CaseReport Report(CaseRecord record, const std::string& file_stem,
                    bool with_commands = true) const;
  bool halted() const { return scheduler_.interruption() != 0 || scheduler_.cluster_broken(); }
  std::string FileStem(const std::string& case_name);

  const Settings& settings_;
  FrontEnd front_end_;
  Launcher launcher_;
  Scheduler scheduler_;
  std::map<std::string, Ticket> ahead_;
  std::map<std::string, int> runs_;
};

}  // namespace ranktest::internal
