// What GoogleTest runs in the supervisor in place of a distributed case.
#pragma once

#include <gtest/gtest.h>

#include "harness/supervisor/supervisor.h"

namespace ranktest::internal {

// A test that has the supervisor run the case, and replays the report as its own result.
testing::Test* CreateStandIn(Supervisor& supervisor, CaseSpec spec);

}  // namespace ranktest::internal
