// The command that runs one case again.
#pragma once

#include <string>

#include "harness/model/case_spec.h"

namespace ranktest::internal {

// It keeps the user's own arguments and every ranktest setting, also those that came from
// variables, and drops what selects, repeats or records tests.
std::string RerunCommand(const std::string& case_name, const Settings& settings,
                         const Surroundings& surroundings);

}  // namespace ranktest::internal
