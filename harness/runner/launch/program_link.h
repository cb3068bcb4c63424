// How a program of the user's becomes a rank.
//
// What the rank parent starts may be a script. So the channel is inherited under a number that a
// variable names, and the first process that needs it claims it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "harness/runner/config/case_spec.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// Starts Surroundings::program.
pid_t SpawnProgram(const Assignment& assignment, const Descriptor& channel, int output);

struct ProgramLink {
  // Nothing in a process that descends from no rank.
  static std::optional<ProgramLink> Find();

  // Whether this is the process that the rank parent has started.
  bool IsOutermost() const;
  // False if a process on the way has closed the channel.
  bool IsOpen() const;
  // False if another process has been first.
  bool Claim() const;
  // Fails the case from a process that is not its rank, and ends the process.
  [[noreturn]] void Refuse(const std::string& reason) const;

  int channel = -1;
  std::uint64_t inode = 0;
  pid_t rank_parent = 0;
  std::string claim_file;
};

}  // namespace ranktest::internal
