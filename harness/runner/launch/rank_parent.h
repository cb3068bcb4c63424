// The rank parent: a process that runs one case at a time on this machine for the supervisor.
//
// It makes the case's folder, starts the ranks as its children, and relays their events and
// output over its one channel. It adopts whatever the ranks start, so that it can end all of that
// with the case, or when the supervisor dies, however it dies.
#pragma once

#include <string>

#include "harness/runner/config/settings.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// Exits when the supervisor has gone. It returns only in a forked rank, with the rank's channel.
Descriptor RunRankParent(Descriptor supervisor, LaunchKind launch);

// Answers for a case that cannot be started.
void RefuseCase(const Descriptor& supervisor, const std::string& reason);

}  // namespace ranktest::internal
