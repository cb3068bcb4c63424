// What the user has asked of ranktest-run.
#pragma once

#include <string>
#include <vector>

#include <ranktest/options.h>

namespace ranktest::internal {

struct CommandLine {
  bool help = false;
  Options options = NoGroup();
  std::vector<std::string> reports;  // Files that end in .xml or .json.
  std::vector<std::string> flags;    // Those that begin with --ranktest_.
  std::vector<std::string> kept;     // The other words before the program, for the rerun line.
  std::vector<std::string> program;  // With its arguments.
};

// `words` come after ranktest-run's own name. Throws UsageError.
CommandLine ReadCommandLine(const std::vector<std::string>& words);

std::string HelpOnOptions();

}  // namespace ranktest::internal
