// Decides which jobs may run, from the number of jobs and cores. It knows nothing of processes.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "harness/runner/config/case_spec.h"

namespace ranktest::internal {

class JobQueue {
 public:
  using Id = std::uint64_t;

  // With `jobs` 0, cases start while their ranks fit on `cores`. One may always run.
  JobQueue(int jobs, int cores) : jobs_(jobs), cores_(cores) {}

  // Cases start in order, but an urgent one goes before those that wait.
  void Add(Id id, const CaseSpec& spec, bool urgent);
  // The end of kept ranks runs at once and takes no room, but it keeps an exclusive case waiting.
  void AddRunningCleanUp(Id id);
  // The case that is to start now, if there is room for it.
  std::optional<Id> StartNext();
  void End(Id id);
  std::vector<Id> DropWaiting();

  // In the order in which they started.
  std::vector<Id> Running() const;

 private:
  struct Entry {
    Id id;
    int ranks;  // 0 for a clean-up.
    bool alone;
  };

  int jobs_;
  int cores_;
  std::deque<Entry> waiting_;
  std::vector<Entry> running_;
};

}  // namespace ranktest::internal
