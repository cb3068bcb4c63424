// Every process runs a test's parameter generator for itself. These notice when two processes have
// come to different results, so that one name would stand for two parameters.
#pragma once

#include <string>

#include <gtest/gtest.h>

namespace ranktest::internal {

// Short, and the same in every process that has the same parameter. Empty if the test has none.
std::string ParameterDigest(const char* printed);

// What to tell the user if another process has the parameter of `digest` for this test, and this
// process has it for another one. Otherwise nothing.
std::string MovedParameter(const testing::TestInfo& test, const std::string& digest);

}  // namespace ranktest::internal
