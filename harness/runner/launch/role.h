// How a spawned process learns what it is for: a variable names its role, and its standard input
// is its channel.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "harness/runner/config/case_spec.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

enum class Role : std::uint8_t {
  kSupervisor,
  kForkServer,
  kRank,
  kWarmProcess,
  kRankFromMain,  // It joins the others as soon as its main() needs them.
};

inline constexpr const char* kRoleVariable = "RANKTEST_INTERNAL_ROLE";

// "NAME=value".
inline std::string RoleVariable(Role role) {
  return kRoleVariable + ("=" + std::to_string(static_cast<int>(role)));
}

// These start this program again.
pid_t SpawnForkServer(const Surroundings& surroundings, const Descriptor& channel);
pid_t SpawnRank(const Assignment& assignment, const Descriptor& channel, int output);
// What goes before the rank's program.
std::vector<std::string> WrapperOf(const Assignment& assignment);

// A rank dies with its rank parent, and has a process group of its own.
void SetRankApart();

// Reads the variable and removes it, so that programs that this one starts do not see it.
Role TakeRole();

}  // namespace ranktest::internal
