// What GoogleTest runs in the supervisor in place of a distributed case, and how a report becomes
// its result.
#pragma once

#include <functional>
#include <string>

#include <gtest/gtest.h>

#include "harness/runner/report/case_report.h"

namespace ranktest::internal {

// A test whose body is `body`.
testing::Test* CreateProxyTest(std::function<void(const testing::TestInfo&)> body);

// A failure or a skip of the current test or, outside any, of the run.
void Replay(Outcome outcome, const Part& part);

// `github_workspace` is empty outside GitHub Actions.
void Replay(const std::string& case_name, const CaseReport& report,
            const std::string& github_workspace);

}  // namespace ranktest::internal
