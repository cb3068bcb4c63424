// Gives rank 0 the standard input of ranktest-run.
#pragma once

#include <sys/types.h>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

class ProgramInput {
 public:
  // Without `may_read_terminal`, a terminal is left to gdb, and the rank reads nothing.
  explicit ProgramInput(bool may_read_terminal);

  // For the rank, or -1.
  int descriptor() const { return ends_.theirs.get(); }
  // In the fork server, which would keep the rank from seeing the end.
  void LeaveToSupervisor() { ends_.ours = {}; }
  // Once nothing is forked any more.
  void StartForwarding();
  // For the next run, if it is a file.
  void Rewind() const;

 private:
  Ends ends_;
  off_t start_ = -1;
};

}  // namespace ranktest::internal
