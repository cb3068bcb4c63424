// This process as one slot of a cluster. Slot 0 supervises; each other slot passes its commands to
// a rank parent of its own, and the rank parent's events back.
#pragma once

#include <string>
#include <vector>

#include "harness/runner/cluster/join.h"
#include "harness/runner/config/case_spec.h"
#include "harness/runner/launch/launcher.h"
#include "harness/support/os/scratch_dir.h"

namespace ranktest::internal {

class Slot {
 public:
  // `tests` are the names of those that it would run. Throws UsageError.
  Slot(const Settings& settings, const Surroundings& surroundings, std::vector<std::string> tests);

  // On any slot but 0: serves slot 0 until the run ends, and returns the exit status.
  int Serve(Launcher& launcher);

  // The rest is for slot 0, and this comes first.
  void Gather() { cluster_ = GatherSlots(settings_, own_); }
  const Cluster& cluster() const { return cluster_; }

  // What each rank's slot is to be told of a case.
  std::vector<Assignment> Assign(const Assignment& common);

  // Lets the other slots exit.
  void Dismiss(const Farewell& farewell) const;

 private:
  void Bridge(SlotZeroLink& link, Launcher& launcher, Farewell& farewell);
  // Adds what only this machine knows.
  void Localise(Assignment& assignment, const std::string& master_address,
                const std::string& own_address);

  const Settings& settings_;
  const Surroundings& surroundings_;
  // The cases' folders lie in that of a machine's first slot, or under `shared_dir` in slot 0's.
  ScratchDir folder_;
  std::string last_case_folder_;
  SlotInfo own_;
  Cluster cluster_;
  int cases_ = 0;
};

}  // namespace ranktest::internal
