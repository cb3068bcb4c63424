// Takes a case from its specification to its report.
#pragma once

#include <map>
#include <string>

#include "harness/launch/launcher.h"
#include "harness/report/case_report.h"
#include "harness/supervisor/scheduler.h"

namespace ranktest::internal {

class Supervisor {
 public:
  Supervisor(const Settings& settings, Surroundings surroundings, StoreServer store_server);

  Launcher& launcher() { return launcher_; }

  CaseReport Run(const CaseSpec& spec);
  // The signal that cut the last case short, or 0. The caller should raise it.
  int TakeInterruption() { return scheduler_.TakeInterruption(); }

 private:
  std::string FileStem(const std::string& case_name);

  const Settings& settings_;
  Launcher launcher_;
  Scheduler scheduler_;
  std::map<std::string, int> runs_;
};

// Makes the folders of `log_dir` and `trace`, and their paths absolute. Throws UsageError.
void PrepareFolders(Settings& settings, const std::string& start_dir);

}  // namespace ranktest::internal
