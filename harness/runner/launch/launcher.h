// Provides the supervisor with rank parents, and sees them all out at the end.
//
// It holds the fork server, which forks a rank parent on request, and ends what a killed rank
// parent leaves. To fork ranks, the fork server is a copy of the process from before any test ran.
// To spawn them, it is the program started again, and held before its static initialisers.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "harness/runner/config/case_spec.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// Forks for each channel that comes over `requests`, and returns that in the fork. At the end of
// the stream, or of its parent, it ends all that descends from it and exits.
Descriptor ServeForks(Descriptor requests);

// The life of the fork server. It returns only in a forked rank, with the rank's channel.
Descriptor RunForkServer(Descriptor requests, LaunchKind launch);

// The channel to a new fork of the process that serves `requests`. Throws std::runtime_error.
Descriptor RequestFork(int requests);

class Launcher {
 public:
  Launcher(LaunchKind kind, Surroundings surroundings);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  // Waits for the processes that it started. Close the rank parents' channels first.
  ~Launcher();

  // Like fork(), this returns more than once: with nothing in the supervisor, and later with its
  // channel in every forked rank. The launcher is of no use in a rank.
  // A fork server that forks its ranks runs `prepare` first, once for all of them.
  Descriptor StartForkServer(const std::function<void()>& prepare);

  // The channel to a new rank parent. Throws std::runtime_error.
  Descriptor NewRankParent();

  // For RequestFork().
  int requests() const { return fork_server_.get(); }
  const Surroundings& surroundings() const { return surroundings_; }

 private:
  LaunchKind kind_;
  Surroundings surroundings_;
  Descriptor fork_server_;
  pid_t fork_server_pid_ = 0;
  std::string fork_server_error_;
};

}  // namespace ranktest::internal
