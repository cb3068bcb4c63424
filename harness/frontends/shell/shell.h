// Runs cells and commands on a set of ranks. The prompt and the Jupyter kernel are its front ends.
#pragma once

#include <optional>
#include <string>

#include "harness/frontends/shell/cell_compiler.h"
#include "harness/frontends/shell/cell_scope.h"
#include "harness/frontends/shell/shell_ranks.h"
#include "harness/support/os/scratch_dir.h"

namespace ranktest::internal {

struct ShellOptions {
  int ranks = 2;
  bool gpu = false;
};

// Takes -n and --gpu out of `arguments`. Throws UsageError.
ShellOptions TakeShellOptions(std::vector<std::string>& arguments);

class Shell {
 public:
  struct Result {
    bool failed = false;
    std::string report{};  // Errors and warnings.
    std::string value{};
  };

  // `print` gets what ranks print, and progress. From now on SIGINT interrupts the cell that is
  // running. Throws std::runtime_error.
  Shell(ShellOptions options, ShellRanks::Print print);

  // Starts the ranks and fills the cache. Run() does so too, if need be.
  Result Start();
  // `number` names the cell in messages.
  Result Run(const std::string& cell, int number);
  // Lets the ranks finish, and tells of the calls, groups and comparisons that are left open.
  Result End();

 private:
  Result Obey(const std::string& cell, const std::string& name);
  Result RunCode(const std::string& code, const std::string& name, const RankSet& ranks);
  std::vector<CellPart> Parse(const std::string& code, const std::string& name) const;
  Result Load(const std::string& paths);
  Result Restart(const ShellOptions& options);
  // Adds the reply to `result`, and lets lost ranks go.
  void Take(const ShellRanks::Reply& reply, Result& result);
  std::string DropRanks();
  RankSet AllRanks() const;

  ShellOptions options_;
  ShellRanks::Print print_;
  std::filesystem::path home_;
  ScratchDir folder_;
  CellCompiler compiler_;
  CellScope scope_;
  std::vector<std::filesystem::path> libraries_;
  std::optional<ShellRanks> ranks_;
};

}  // namespace ranktest::internal
