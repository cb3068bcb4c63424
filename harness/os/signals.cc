#include "harness/os/signals.h"

namespace ranktest::internal {

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

SignalsUnblocked::SignalsUnblocked() { UnblockAllSignals(); }

void UnblockAllSignals() {
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

SavedSignalAction::SavedSignalAction(int signal) : signal_(signal) {
  sigaction(signal_, nullptr, &before_);
}

SavedSignalAction::~SavedSignalAction() { sigaction(signal_, &before_, nullptr); }

void InterruptOn(int signal) {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  sigaction(signal, &action, nullptr);
}

}  // namespace ranktest::internal
