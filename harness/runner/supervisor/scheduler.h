// Runs cases on rank parents, as many at once as `jobs` allows, away from the front end's thread.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "harness/runner/cluster/slot.h"
#include "harness/runner/debug/debug_watch.h"
#include "harness/runner/launch/launcher.h"
#include "harness/runner/report/case_record.h"
#include "harness/runner/supervisor/part_watch.h"
#include "harness/support/os/network.h"

namespace ranktest::internal {

// Serves a TCPStore for as long as the result lives. Empty in a program without libtorch.
using StoreServer =
    std::function<std::shared_ptr<void>(Port port, std::chrono::milliseconds timeout)>;

struct Job {
  CaseSpec spec;
  std::string file_stem;  // Names the case's logs.
  bool urgent = false;    // It goes before those that wait.
  int next_ranks = 0;     // Of the case after it, if those are to be forked meanwhile.
};

// How ranks that were kept came to their end.
struct KeptRanksEnd {
  std::vector<std::string> cases;
  CaseRecord record;
};

// Its thread, and its handlers for SIGINT and SIGTERM, exist only while a case is uncollected, so
// that plain tests find the process as they would without ranktest. Use it from one thread.
class Scheduler {
 public:
  Scheduler(Launcher& launcher, const Settings& settings, StoreServer store_server);
  ~Scheduler();

  // From now on each rank runs on the slot of its number.
  void UseCluster(Slot& slot_zero);
  // As RankServers::Use(), while no case is uncollected. With none, ranks come from the launcher.
  void UseRankServers(std::vector<int> servers);

  // Cases start in the order of submission.
  std::future<CaseRecord> Submit(Job job);
  // Calls `meanwhile` now and then while it waits.
  CaseRecord Collect(std::future<CaseRecord> ticket, const std::function<void()>& meanwhile,
                     std::chrono::milliseconds interval = std::chrono::milliseconds(100));
  // Cuts all uncollected cases short.
  void Cancel();

  std::vector<std::string> RunningCases();
  std::vector<DebugNews> TakeDebugNews();
  void OnDebuggerGone();
  // For a case in parts.
  void BeginPart(PartBegun part, RankSet ranks);
  std::optional<PartNews> TakePartNews();
  // Running cases in which a cycle of calls is suspected.
  std::vector<CaseRecord> TakeSuspicions();

  // Ends all kept ranks, and returns also how those ended that made room for others.
  std::vector<KeptRanksEnd> EndKeptRanks();

  // The signal that stopped all cases, or 0.
  int interruption() const;
  // For a program whose own handler lets it go on.
  void ForgetInterruption();
  // Whether a cluster has lost a slot or a rank parent, and can run no more cases.
  bool cluster_broken() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace ranktest::internal
