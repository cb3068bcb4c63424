// What a job of GitHub Actions reads in a program's output.
#pragma once

#include <string>

#include "harness/runner/report/failure_text.h"

namespace ranktest::internal {

// The line that marks `part` in the pull request. `workspace` ends with a slash.
std::string Annotation(const std::string& case_name, const Part& part,
                       const std::string& workspace);

// Breaks up what the runner would take for a command.
std::string WithoutWorkflowCommands(const std::string& text);

}  // namespace ranktest::internal
