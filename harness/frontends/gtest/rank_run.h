// A rank's own runs of GoogleTest: one per case, with its results streamed to the supervisor.
#pragma once

#include <gtest/gtest.h>

#include "harness/runner/config/settings.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// Makes this process a rank, forked or spawned.
void BeginRank(Descriptor channel, LaunchKind launch);
// Meets the other ranks before the test does, for main() or an Environment.
void JoinEarly();
// It is called from within the program's own RUN_ALL_TESTS(), once main() has added its
// Environments, and runs RUN_ALL_TESTS() again.
[[noreturn]] void RunRank() noexcept;

// Makes the group, and then the user's fixture.
testing::Test* CreateTestOnRank(testing::internal::TestFactoryBase& factory);

// A `threadsafe` death test starts the program again and runs the test up to the statement, which
// one rank cannot do without its peers. Ends the process if it is such a child of a rank.
void RefuseThreadsafeDeathTest();

}  // namespace ranktest::internal
