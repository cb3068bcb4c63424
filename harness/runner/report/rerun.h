// The command that runs one case again.
#pragma once

#include <string>

#include "harness/runner/config/case_spec.h"

namespace ranktest::internal {

// It keeps the user's own arguments and every ranktest setting, also those that came from
// variables, and drops what selects, repeats or records tests.
class Rerun {
 public:
  // `words` are the program and its arguments, with those that select the case. A `program` that
  // it runs goes after the flags.
  Rerun(const CaseSpec& spec, const Settings& settings, std::vector<std::string> words,
        const std::string& start_dir, const std::vector<std::string>& program = {});

  // For a shell, with one more flag if it is given.
  std::string Command(const std::string& flag = "") const;

 private:
  std::string words_;
  std::string program_;
  std::string folder_;  // Empty if the command works where it is pasted.
};

}  // namespace ranktest::internal
