// Provides the supervisor with keepers, and sees them all out at the end.
//
// It holds the template, which forks a keeper on request, and ends what a killed keeper leaves. To
// fork ranks, the template is a copy of the process from before any test ran. To spawn them, it is
// the program started again, and held before its static initialisers.
#pragma once

#include <sys/types.h>

#include <string>

#include "harness/config/case_spec.h"
#include "harness/os/descriptor.h"

namespace ranktest::internal {

// The life of the template. It returns only in a forked rank, with the rank's channel.
Descriptor RunTemplate(Descriptor requests, LaunchKind launch);

class Launcher {
 public:
  Launcher(LaunchKind kind, Surroundings surroundings);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  // Waits for the processes that it started. Close the keepers' channels first.
  ~Launcher();

  // Like fork(), this returns more than once: with nothing in the supervisor, and later with its
  // channel in every forked rank. The launcher is of no use in a rank.
  Descriptor StartTemplate(bool for_many_cases);

  // The channel to a new keeper. Throws std::runtime_error.
  Descriptor NewKeeper();

  const Surroundings& surroundings() const { return surroundings_; }

 private:
  LaunchKind kind_;
  Surroundings surroundings_;
  Descriptor template_;
  pid_t template_pid_ = 0;
  std::string template_error_;
};

}  // namespace ranktest::internal
