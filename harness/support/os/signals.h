// Scoped changes to how signals are delivered.
#pragma once

#include <csignal>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// Blocks all signals on this thread, and on the threads that it starts meanwhile.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

class SignalsUnblocked {
 public:
  SignalsUnblocked();

 private:
  SignalsBlocked restores_the_mask_;
};

void UnblockAllSignals();

// Puts back the action that a signal had, whatever was installed meanwhile.
class SavedSignalAction {
 public:
  explicit SavedSignalAction(int signal);
  SavedSignalAction(const SavedSignalAction&) = delete;
  SavedSignalAction& operator=(const SavedSignalAction&) = delete;
  ~SavedSignalAction();

  bool ignored() const { return before_.sa_handler == SIG_IGN; }
  bool is_default() const { return before_.sa_handler == SIG_DFL; }

 private:
  int signal_;
  struct sigaction before_{};
};

// Does what Ctrl-Z does to a process with no handler, and returns once the process goes on.
void SuspendThisProcess();

// Readable while `signal`, which all threads must have blocked, is pending.
Descriptor WatchSignal(int signal);
void TakeSignal(const Descriptor& watch);

}  // namespace ranktest::internal
