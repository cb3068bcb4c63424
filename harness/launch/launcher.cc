#include "harness/launch/launcher.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <utility>

#include "harness/launch/keeper.h"
#include "harness/launch/role.h"
#include "harness/os/process.h"
#include "harness/os/scratch_dir.h"
#include "harness/os/signals.h"
#include "harness/os/socket.h"
#include "harness/os/tuning.h"

namespace ranktest::internal {
namespace {

// Returns only in a rank.
Descriptor RunTemplate(Descriptor requests) {
  LeaveProcessGroup();
  AdoptOrphans();
  std::vector<pid_t> keepers;
  {
    const SavedSignalAction user_action(SIGTERM);
    InterruptOn(SIGTERM);
    SignalOnParentDeath(SIGTERM);
    while (Descriptor channel = ReceiveDescriptor(requests.get())) {
      try {
        keepers.push_back(Fork());
      } catch (const std::exception& error) {
        RefuseCase(channel, error.what());
        continue;
      }
      if (keepers.back() != 0) continue;
      requests = {};
      // Ranks get back the user's action on the way out.
      std::signal(SIGTERM, SIG_DFL);
      return RunKeeper(std::move(channel), LaunchKind::kFork);
    }
  }
  const SignalsBlocked blocked;
  for (const pid_t keeper : keepers) kill(keeper, SIGTERM);
  for (const pid_t keeper : keepers) Reap(keeper, std::chrono::seconds(5));
  // What a keeper that was killed has left behind.
  KillDescendants();
  RemoveAbandonedScratchDirs();
  _exit(EXIT_SUCCESS);
}

}  // namespace

Launcher::Launcher(LaunchKind kind, Surroundings surroundings)
    : kind_(kind), surroundings_(std::move(surroundings)) {}

Launcher::~Launcher() {
  if (template_) ShutDown(template_.get());
  for (const pid_t child : children_) Reap(child, std::chrono::seconds(10));
}

Descriptor Launcher::ForkTemplate(bool for_many_cases) {
  if (kind_ != LaunchKind::kFork) return {};
  if (for_many_cases) CollapseHeap();
  Ends ends;
  try {
    ends = MakeSocketPair();
    if (const pid_t pid = Fork(); pid != 0) {
      children_.push_back(pid);
      template_ = std::move(ends.ours);
      return {};
    }
  } catch (const std::exception& error) {
    template_error_ = error.what();
    return {};
  }
  ends.ours = {};
  return RunTemplate(std::move(ends.theirs));
}

Descriptor Launcher::NewKeeper() {
  if (!template_error_.empty()) throw std::runtime_error(template_error_);
  Ends ends = MakeSocketPair();
  if (kind_ == LaunchKind::kFork) {
    if (!SendDescriptor(template_.get(), ends.theirs.get()))
      ThrowErrno("reach the template process");
  } else {
    children_.push_back(SpawnKeeper(surroundings_, ends.theirs));
  }
  return std::move(ends.ours);
}

}  // namespace ranktest::internal
