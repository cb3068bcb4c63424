#include "harness/os/crash_handler.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <exception>

#include "harness/os/instrumentation.h"

namespace ranktest::internal {
namespace {

constexpr std::array kSignals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};

// A signal handler can reach only static storage.
struct {
  void (*report)(const CrashReport&) = nullptr;
  pid_t pid = 0;
  std::array<struct sigaction, NSIG> before{};
  std::array<bool, NSIG> sanitizers{};
  bool debugged = false;
  std::terminate_handler terminate_before = nullptr;
  std::atomic<bool> reported{false};
  std::atomic<bool> exception_claimed{false};
  std::array<char, 2048> exception{};
  std::atomic<std::size_t> exception_size{0};
} state;

bool CoreDumpWanted() {
  rlimit limit{};
  return getrlimit(RLIMIT_CORE, &limit) == 0 && limit.rlim_cur != 0;
}

void OnSignal(int signal, siginfo_t* info, void* /*context*/) {
  const struct sigaction& before = state.before[static_cast<std::size_t>(signal)];
  if (getpid() == state.pid) {
    const bool to_sanitizer = state.sanitizers[static_cast<std::size_t>(signal)];
    const bool fatal = before.sa_handler == SIG_DFL || (to_sanitizer && state.debugged);
    if (!state.reported.exchange(true)) {
      state.report({signal,
                    fatal,
                    to_sanitizer,
                    InterruptedStack(),
                    {state.exception.data(), state.exception_size}});
    }
    while (fatal && (state.debugged || !CoreDumpWanted())) pause();
  }
  sigaction(signal, &before, nullptr);
  // A fault happens again on return, with its true address. Anything else must be sent again.
  if (info->si_code <= 0 || signal == SIGTRAP || signal == SIGSYS) raise(signal);
}

void NoteException(std::string_view what) {
  if (state.exception_claimed.exchange(true)) return;
  state.exception_size = what.copy(state.exception.data(), state.exception.size());
}

[[noreturn]] void OnTerminate() {
  try {
    if (const auto exception = std::current_exception()) std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    NoteException(error.what());
  } catch (...) {
    NoteException("(not a std::exception)");
  }
  state.terminate_before();
  std::abort();
}

// Without one, the handler could not run after a stack overflow. A sanitizer's own is small, and
// has no guard page: its report reads debug information on what a wide CPU's signal frame leaves of
// it.
void InstallAlternateStack() {
  constexpr std::size_t kSize = std::size_t{1} << 20;
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_DISABLE) == 0 &&
      stack.ss_size >= kSize)
    return;
  stack.ss_flags = 0;
  stack.ss_size = kSize;
  stack.ss_sp =
      mmap(nullptr, stack.ss_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack.ss_sp != MAP_FAILED) sigaltstack(&stack, nullptr);
}

}  // namespace

void InstallCrashHandler(void (*report)(const CrashReport&), bool debugged) {
  state.debugged = debugged;
  state.report = report;
  state.pid = getpid();
  state.terminate_before = std::set_terminate(OnTerminate);
  InstallAlternateStack();
  struct sigaction action{};
  action.sa_sigaction = OnSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int signal : kSignals) {
    const auto index = static_cast<std::size_t>(signal);
    sigaction(signal, &action, &state.before[index]);
    state.sanitizers[index] =
        BelongsToSanitizer(reinterpret_cast<void*>(state.before[index].sa_handler));
  }
}

}  // namespace ranktest::internal
