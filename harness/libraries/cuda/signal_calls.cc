// Stands before the C library's functions for signals. The host is kept from memory by SIGSEGV, and
// stepped by SIGTRAP, so the crash handler must get both on any thread. A handler of the program's
// comes after it, and gets every fault that is not the emulator's.

#include <dlfcn.h>

#include <csignal>

#include "harness/support/stacks/crash_handler.h"

namespace ranktest::internal {
namespace {

using SetAction = int(int, const struct sigaction*, struct sigaction*);
using SetMask = int(int, const sigset_t*, sigset_t*);
using SetHandler = sighandler_t(int, sighandler_t);

template <typename Function>
Function* Next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

struct NextSignalCalls {
  SetAction* set_action = Next<SetAction>("sigaction");
  SetHandler* set_handler = Next<SetHandler>("signal");
  SetMask* set_mask_of_thread = Next<SetMask>("pthread_sigmask");
  SetMask* set_mask = Next<SetMask>("sigprocmask");
};

const NextSignalCalls& NextCalls() {
  static const NextSignalCalls calls;
  return calls;
}

// A thread that blocks the signal of its own fault is killed, so no program counts on that.
sigset_t WithoutFaults(sigset_t signals) {
  sigdelset(&signals, SIGSEGV);
  sigdelset(&signals, SIGTRAP);
  return signals;
}

int PassOnMask(SetMask* next, int how, const sigset_t* signals, sigset_t* old) {
  if (signals == nullptr || how == SIG_UNBLOCK) return next(how, signals, old);
  const sigset_t blocked = WithoutFaults(*signals);
  return next(how, &blocked, old);
}

}  // namespace

// They are weak, so that a program's own win.
// NOLINTBEGIN(misc-use-internal-linkage)
namespace stand_ins {

[[gnu::weak]] SetAction Sigaction __asm__("sigaction");
[[gnu::weak]] SetHandler Signal __asm__("signal");
[[gnu::weak]] SetMask MaskOfThread __asm__("pthread_sigmask");
[[gnu::weak]] SetMask Mask __asm__("sigprocmask");

int Sigaction(int signal, const struct sigaction* action, struct sigaction* old) {
  struct sigaction given{};
  if (action != nullptr) {
    given = *action;
    given.sa_mask = WithoutFaults(given.sa_mask);
    action = &given;
  }
  return PutBehindCrashHandler(signal, action, old) ? 0
                                                    : NextCalls().set_action(signal, action, old);
}

sighandler_t Signal(int signal, sighandler_t handler) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  struct sigaction old{};
  return PutBehindCrashHandler(signal, &action, &old) ? old.sa_handler
                                                      : NextCalls().set_handler(signal, handler);
}

int MaskOfThread(int how, const sigset_t* signals, sigset_t* old) {
  return PassOnMask(NextCalls().set_mask_of_thread, how, signals, old);
}

int Mask(int how, const sigset_t* signals, sigset_t* old) {
  return PassOnMask(NextCalls().set_mask, how, signals, old);
}

}  // namespace stand_ins
// NOLINTEND(misc-use-internal-linkage)

// A first call takes locks, so it must not be left to a signal's handler.
extern "C" [[gnu::constructor(103)]] void RanktestLoadSignalCalls() { NextCalls(); }

}  // namespace ranktest::internal
