#include "harness/support/os/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <tuple>

namespace ranktest::internal {
namespace {

sigset_t Only(int signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  return one;
}

}  // namespace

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

void SuspendThisProcess() {
  const SignalsBlocked blocked;
  const SavedSignalAction saved(SIGTSTP);
  std::signal(SIGTSTP, SIG_DFL);
  std::raise(SIGTSTP);
  const sigset_t one = Only(SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
}

Descriptor WatchSignal(int signal) {
  const sigset_t one = Only(signal);
  return Descriptor(signalfd(-1, &one, SFD_CLOEXEC | SFD_NONBLOCK));
}

void TakeSignal(const Descriptor& watch) {
  signalfd_siginfo info{};
  std::ignore = read(watch.get(), &info, sizeof info);
}

}  // namespace ranktest::internal
