// Puts gdb on the ranks of a case, in this terminal, or tells the user how to attach another
// debugger.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "harness/runner/debug/debug_watch.h"
#include "harness/support/os/scratch_dir.h"

namespace ranktest::internal {

class Debugger {
 public:
  Debugger() = default;
  Debugger(const Debugger&) = delete;
  Debugger& operator=(const Debugger&) = delete;
  // Waits until the user has left gdb.
  ~Debugger();

  // `first` is the rank to be shown first, if it is among those of `news`.
  void Attach(const CaseSpec& spec, const DebugNews& news, int first);

  bool running() const { return pid_ != 0; }

  // True once, when gdb has ended or could not start.
  bool TakeEnd();

 private:
  std::optional<ScratchDir> folder_;
  pid_t pid_ = 0;
  bool failed_to_start_ = false;
};

// Throws UsageError if the case cannot be debugged as it asks.
void CheckDebuggable(const CaseSpec& spec, const std::string& how_to_select);

}  // namespace ranktest::internal
