// Provides the supervisor with keepers, and sees them all out at the end.
//
// To fork, it holds the template: a copy of the process from before any test ran, which forks a
// keeper on request. To spawn, it starts the program again as a keeper.
#pragma once

#include <sys/types.h>

#include <mutex>
#include <string>
#include <vector>

#include "harness/model/case_spec.h"
#include "harness/os/descriptor.h"

namespace ranktest::internal {

class Launcher {
 public:
  Launcher(LaunchKind kind, Surroundings surroundings);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  // Waits for the processes that it started. Close the keepers' channels first.
  ~Launcher();

  // Like fork(), this returns more than once: with nothing in the supervisor, and later with its
  // channel in every forked rank. The launcher is of no use in a rank.
  Descriptor ForkTemplate(bool for_many_cases);

  // The channel to a new keeper. Throws std::runtime_error.
  Descriptor NewKeeper();

  const Surroundings& surroundings() const { return surroundings_; }

 private:
  LaunchKind kind_;
  Surroundings surroundings_;
  Descriptor template_;
  std::string template_error_;
  std::vector<pid_t> children_;
};

}  // namespace ranktest::internal
