#include "harness/runner/launch/launcher.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <set>
#include <stdexcept>
#include <utility>

#include "harness/runner/launch/rank_parent.h"
#include "harness/runner/launch/role.h"
#include "harness/support/os/openmp.h"
#include "harness/support/os/process.h"
#include "harness/support/os/scratch_dir.h"
#include "harness/support/os/signals.h"
#include "harness/support/os/socket.h"

namespace ranktest::internal {

Descriptor ServeForks(Descriptor requests) {
  LeaveProcessGroup();
  AdoptOrphans();
  const SignalsBlocked blocked;
  // The end of the stream would do, were it not that a plain test's child may hold it open.
  SignalOnParentDeath(SIGTERM);
  const Descriptor terminated = WatchSignal(SIGTERM);
  const Descriptor child_ended = WatchSignal(SIGCHLD);
  const std::time_t start = std::time(nullptr);
  const pid_t supervisor = getppid();
  std::set<pid_t> parents;
  while (true) {
    const std::set<int> ready =
        WaitForAny({terminated.get(), child_ended.get(), requests.get()}, std::chrono::hours(1));
    if (ready.contains(terminated.get())) break;
    if (ready.contains(child_ended.get())) {
      TakeSignal(child_ended);
      std::erase_if(parents, ReapIfEnded);
      // What a rank parent that was killed has left behind.
      KillStrays(parents);
    }
    if (!ready.contains(requests.get())) continue;
    Descriptor channel = ReceiveDescriptor(requests.get());
    if (!channel) break;
    pid_t parent = 0;
    try {
      parent = Fork();
    } catch (const std::exception& error) {
      RefuseCase(channel, error.what());
      continue;
    }
    if (parent == 0) return channel;
    parents.insert(parent);
  }
  for (const pid_t parent : parents) kill(parent, SIGTERM);
  for (const pid_t parent : parents) Reap(parent, std::chrono::seconds(5));
  KillDescendants();
  RemoveAbandonedScratchDirs();
  RemoveOpenMpMarkersSince(start);
  RemoveOpenMpMarker(getpid());
  if (getppid() != supervisor) RemoveOpenMpMarker(supervisor);
  _exit(EXIT_SUCCESS);
}

Descriptor RunForkServer(Descriptor requests, LaunchKind launch) {
  // A rank parent must never be without this.
  const SignalsBlocked blocked;
  Descriptor channel = ServeForks(std::move(requests));
  return RunRankParent(std::move(channel), launch);
}

Descriptor RequestFork(int requests) {
  Ends ends = MakeSocketPair();
  if (!SendDescriptor(requests, ends.theirs.get())) ThrowErrno("reach the fork server");
  return std::move(ends.ours);
}

Launcher::Launcher(LaunchKind kind, Surroundings surroundings)
    : kind_(kind), surroundings_(std::move(surroundings)) {}

Launcher::~Launcher() {
  if (!fork_server_) return;
  ShutDown(fork_server_.get());
  Reap(fork_server_pid_, std::chrono::seconds(10));
}

Descriptor Launcher::StartForkServer(const std::function<void()>& prepare) {
  const bool forks = kind_ == LaunchKind::kFork;
  OpenMissingStandardStreams();

  Ends ends;
  try {
    ends = MakeSocketPair();
    fork_server_pid_ = forks ? Fork() : SpawnForkServer(surroundings_, ends.theirs);
  } catch (const std::exception& error) {
    fork_server_error_ = error.what();
    return {};
  }
  if (fork_server_pid_ != 0) {
    fork_server_ = std::move(ends.ours);
    return {};
  }
  ends.ours = {};
  prepare();
  return RunForkServer(std::move(ends.theirs), kind_);
}

Descriptor Launcher::NewRankParent() {
  if (!fork_server_error_.empty()) throw std::runtime_error(fork_server_error_);
  return RequestFork(requests());
}

}  // namespace ranktest::internal
