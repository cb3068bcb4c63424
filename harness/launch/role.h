// How a spawned process learns what it is for: a variable names its role, and its standard input
// is its channel.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "harness/model/case_spec.h"
#include "harness/os/descriptor.h"

namespace ranktest::internal {

enum class Role : std::uint8_t { kSupervisor, kKeeper, kRank };

// Starts this program again.
pid_t Spawn(Role role, const Surroundings& surroundings, std::vector<std::string> environment,
            const Descriptor& channel, int output);

// Reads the variable and removes it, so that programs that this one starts do not see it.
Role TakeRole();

}  // namespace ranktest::internal
