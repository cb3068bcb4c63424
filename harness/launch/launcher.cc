#include "harness/launch/launcher.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <set>
#include <stdexcept>
#include <utility>

#include "harness/launch/keeper.h"
#include "harness/launch/role.h"
#include "harness/os/process.h"
#include "harness/os/scratch_dir.h"
#include "harness/os/signals.h"
#include "harness/os/socket.h"
#include "harness/os/tuning.h"

namespace ranktest::internal {

Descriptor RunTemplate(Descriptor requests, LaunchKind launch) {
  LeaveProcessGroup();
  AdoptOrphans();
  const SignalsBlocked blocked;
  // The end of the stream would do, were it not that a plain test's child may hold it open.
  SignalOnParentDeath(SIGTERM);
  const Descriptor terminated = WatchSignal(SIGTERM);
  const Descriptor child_ended = WatchSignal(SIGCHLD);
  std::set<pid_t> keepers;
  while (true) {
    const std::set<int> ready =
        WaitForAny({terminated.get(), child_ended.get(), requests.get()}, std::chrono::hours(1));
    if (ready.contains(terminated.get())) break;
    if (ready.contains(child_ended.get())) {
      TakeSignal(child_ended);
      std::erase_if(keepers, ReapIfEnded);
      // What a keeper that was killed has left behind.
      KillStrays(keepers);
    }
    if (!ready.contains(requests.get())) continue;
    Descriptor channel = ReceiveDescriptor(requests.get());
    if (!channel) break;
    pid_t keeper = 0;
    try {
      keeper = Fork();
    } catch (const std::exception& error) {
      RefuseCase(channel, error.what());
      continue;
    }
    if (keeper == 0) {
      requests = {};
      return RunKeeper(std::move(channel), launch);
    }
    keepers.insert(keeper);
  }
  for (const pid_t keeper : keepers) kill(keeper, SIGTERM);
  for (const pid_t keeper : keepers) Reap(keeper, std::chrono::seconds(5));
  KillDescendants();
  RemoveAbandonedScratchDirs();
  _exit(EXIT_SUCCESS);
}

Launcher::Launcher(LaunchKind kind, Surroundings surroundings)
    : kind_(kind), surroundings_(std::move(surroundings)) {}

Launcher::~Launcher() {
  if (!template_) return;
  ShutDown(template_.get());
  Reap(template_pid_, std::chrono::seconds(10));
}

Descriptor Launcher::StartTemplate(bool for_many_cases) {
  const bool forks = kind_ == LaunchKind::kFork;
  OpenMissingStandardStreams();
  if (forks && for_many_cases) CollapseHeap();
  Ends ends;
  try {
    ends = MakeSocketPair();
    template_pid_ = forks ? Fork() : SpawnTemplate(surroundings_, ends.theirs);
  } catch (const std::exception& error) {
    template_error_ = error.what();
    return {};
  }
  if (template_pid_ != 0) {
    template_ = std::move(ends.ours);
    return {};
  }
  ends.ours = {};
  return RunTemplate(std::move(ends.theirs), kind_);
}

Descriptor Launcher::NewKeeper() {
  if (!template_error_.empty()) throw std::runtime_error(template_error_);
  Ends ends = MakeSocketPair();
  if (!SendDescriptor(template_.get(), ends.theirs.get())) ThrowErrno("reach the template process");
  return std::move(ends.ours);
}

}  // namespace ranktest::internal
