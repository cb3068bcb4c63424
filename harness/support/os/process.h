// Forking, reaping and ending processes.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// Flushes C and C++ streams first, so that the child does not print their contents again.
pid_t Fork();
// All but the C streams that another thread is using at the moment.
void FlushStreams();

// Leaves the parent's process group, so that Ctrl-C reaches the supervisor alone and a rank's
// kill(0, ...) reaches that rank alone.
void LeaveProcessGroup();
// Gets `signal` when the thread that forked this process ends.
void SignalOnParentDeath(int signal);
// Makes this process the parent of its orphaned descendants, even of those that call setsid().
void AdoptOrphans();

struct ChildChange {
  enum class Kind : std::uint8_t { kExited, kKilled, kSuspended, kContinued };
  pid_t pid = 0;
  Kind kind = Kind::kExited;
  int number = 0;  // The status or the signal.
};
// The next change in any child, without waiting.
std::optional<ChildChange> PollChildren();
// False, at once, if the child has not ended.
bool ReapIfEnded(pid_t pid);
// Waits for a child to end, and kills it if it takes longer than `patience`.
void Reap(pid_t pid, std::chrono::milliseconds patience);
// Kills and reaps all children and, after AdoptOrphans(), all their descendants.
void KillDescendants();

// The same for all but the `spared` children, and what descends from those.
void KillStrays(const std::set<pid_t>& spared);

bool HasChildren();
std::vector<pid_t> Children();

// Readable once the process has ended. Empty on kernels before 5.3.
Descriptor WatchProcess(pid_t pid);

// Runs this process on the cores that the other may use.
void TakeAffinityOf(pid_t pid);

// The entries of a folder of /proc whose names are numbers.
std::vector<int> NumberedEntries(const std::string& folder);

}  // namespace ranktest::internal
