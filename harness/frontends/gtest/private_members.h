// What GoogleTest keeps private, and has no other way to.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include <gtest/gtest.h>

namespace ranktest::internal {

std::vector<testing::TestInfo*>& TestListOf(testing::TestSuite& suite);
std::vector<int>& TestOrderOf(testing::TestSuite& suite);
// Forgets its SetUpTestSuite() and TearDownTestSuite().
void DropHooksOf(testing::TestSuite& suite);
// For a suite that is about to run. If it has a SetUpTestSuite(), `after` runs just after that.
void AfterSetUpOf(testing::TestSuite& suite, std::function<void()> after);
// Forgets its skips and failures.
void ClearParts(testing::TestResult& result);

testing::internal::TypeId FixtureOf(const testing::TestInfo& test);
testing::internal::TestFactoryBase& FactoryOf(const testing::TestInfo& test);

void RunSetUp(testing::Test& test);
void RunBody(testing::Test& test);
void RunTearDown(testing::Test& test);

// In the order in which they register their tests.
std::vector<testing::internal::ParameterizedTestSuiteInfoBase*>& ParameterizedSuites();

// The program's global Environments, and last one that does nothing. Empty if they cannot be found.
std::span<testing::Environment*> FindEnvironments();

}  // namespace ranktest::internal
