#include "harness/support/stacks/crash_handler.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <exception>

#include "harness/support/os/instrumentation.h"
#include "harness/support/os/tracing.h"
#include "harness/support/stacks/script_frames.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {
namespace {

constexpr std::array kSignals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};

// A signal handler can reach only static storage.
struct {
  void (*report)(const CrashReport&) = nullptr;
  FaultHandler on_fault;
  pid_t pid = 0;
  std::array<struct sigaction, NSIG> before{};
  std::array<bool, NSIG> sanitizers{};
  std::array<std::atomic<bool>, NSIG> is_taken{};
  bool debugged = false;
  std::terminate_handler terminate_before = nullptr;
  std::atomic<int> reporter{0};  // The thread that is reporting. After a fatal report it stays.
  std::atomic<int> thread_in_other_handler{0};
  std::atomic<int> signal_in_other_handler{0};
  std::atomic<bool> exception_claimed{false};
  std::array<char, kMaxExceptionBytes> exception{};
  std::atomic<std::size_t> exception_size{0};
} state;

thread_local bool is_own_call = false;
thread_local bool is_stepping = false;

// Past any stand-in that would ask PutBehindCrashHandler().
void OwnSigaction(int signal, const struct sigaction* action, struct sigaction* old) {
  is_own_call = true;
  sigaction(signal, action, old);
  is_own_call = false;
}

bool CoreDumpWanted() {
  rlimit limit{};
  return getrlimit(RLIMIT_CORE, &limit) == 0 && limit.rlim_cur != 0;
}

// False if this thread has crashed within its own report.
bool BeginReport() {
  const int own = CurrentThreadId();
  for (int other = 0; !state.reporter.compare_exchange_strong(other, own); other = 0) {
    if (other == own) return false;
    poll(nullptr, 0, 1);
  }
  return true;
}

void Report(int signal, const siginfo_t& info, bool fatal, bool to_sanitizer) {
  if (!BeginReport()) return;
  state.report({signal,
                fatal,
                to_sanitizer,
                StackToShow(InterruptedStack()),
                {state.exception.data(), state.exception_size},
                signal == SIGSEGV && info.si_code > 0 &&
                    reinterpret_cast<std::uintptr_t>(info.si_addr) < 4096});
  if (fatal || to_sanitizer) return;
  state.signal_in_other_handler = signal;
  state.thread_in_other_handler = CurrentThreadId();
  state.reporter = 0;
}

void ReportRecoveryOf(int thread) {
  int nobody = 0;
  if (!state.reporter.compare_exchange_strong(nobody, CurrentThreadId())) return;
  if (state.thread_in_other_handler.compare_exchange_strong(thread, 0))
    state.report({0, false, false, {}, {}});
  state.reporter = 0;
}

// As the kernel would, but with this handler left in place for the next signal.
void CallOtherHandler(int signal, siginfo_t* info, void* context) {
  struct sigaction& before = state.before[static_cast<std::size_t>(signal)];
  const struct sigaction other = before;
  if ((other.sa_flags & SA_RESETHAND) != 0) before.sa_handler = SIG_DFL;
  (other.sa_flags & SA_SIGINFO) != 0 ? other.sa_sigaction(signal, info, context)
                                     : other.sa_handler(signal);
  // One that has taken ours away means the signal to come again, and abort() always sends it again.
  struct sigaction now{};
  sigaction(signal, nullptr, &now);
  if (now.sa_handler != SIG_DFL && signal != SIGABRT) ReportRecoveryOf(CurrentThreadId());
}

#ifdef __x86_64__
Fault FaultOf(const siginfo_t& info, const ucontext_t& context) {
  const auto& registers = context.uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* const code = reinterpret_cast<const unsigned char*>(registers[REG_RIP]);
  // The prefix lock, or xchg after at most one prefix. Bit 4 says that the code itself is out of
  // reach.
  const auto is_atomic = [&] {
    const unsigned char first = code[0] == 0x66 || (code[0] & 0xf0) == 0x40 ? code[1] : code[0];
    return first == 0xf0 || first == 0x86 || first == 0x87;
  };
  return {info.si_addr, (registers[REG_ERR] & 2) != 0, code,
          (registers[REG_ERR] & 16) == 0 && info.si_code == SEGV_ACCERR && is_atomic()};
}

void SetStepping(ucontext_t& context, bool steps) {
  constexpr greg_t kTrapFlag = 0x100;
  greg_t& flags = context.uc_mcontext.gregs[REG_EFL];
  flags = steps ? flags | kTrapFlag : flags & ~kTrapFlag;
  is_stepping = steps;
}
#else
Fault FaultOf(const siginfo_t& info, const ucontext_t& /*context*/) {
  return {info.si_addr, false, nullptr, false};
}
void SetStepping(ucontext_t& /*context*/, bool /*steps*/) {}
#endif

bool IsExplained(int signal, const siginfo_t& info, ucontext_t& context) {
  if (state.on_fault.explain == nullptr || info.si_code <= 0) return false;
  const int error = errno;
  AfterFault next = AfterFault::kCrash;
  if (signal == SIGSEGV) {
    next = state.on_fault.explain(FaultOf(info, context));
    if (next == AfterFault::kStep) SetStepping(context, true);
  } else if (signal == SIGTRAP && is_stepping) {
    SetStepping(context, false);
    state.on_fault.after_step();
    next = AfterFault::kRetry;
  }
  errno = error;
  return next != AfterFault::kCrash;
}

void OnSignal(int signal, siginfo_t* info, void* context) {
  if (IsExplained(signal, *info, *static_cast<ucontext_t*>(context))) return;
  const struct sigaction& before = state.before[static_cast<std::size_t>(signal)];
  if (getpid() == state.pid) {
    const bool to_sanitizer = state.sanitizers[static_cast<std::size_t>(signal)];
    const bool fatal = before.sa_handler == SIG_DFL || (to_sanitizer && state.debugged);
    Report(signal, *info, fatal, to_sanitizer);
    while (fatal && (state.debugged || !CoreDumpWanted())) pause();
    if (!fatal && !to_sanitizer && before.sa_handler != SIG_IGN) {
      CallOtherHandler(signal, info, context);
      return;
    }
  }
  state.is_taken[static_cast<std::size_t>(signal)] = false;
  OwnSigaction(signal, &before, nullptr);
  // A fault happens again on return, with its true address. Anything else must be sent again.
  if (info->si_code <= 0 || signal == SIGTRAP || signal == SIGSYS) raise(signal);
}

void StandBefore(int signal, const struct sigaction& other) {
  const auto index = static_cast<std::size_t>(signal);
  state.before[index] = other;
  struct sigaction action{};
  action.sa_sigaction = OnSignal;
  action.sa_mask = other.sa_mask;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | (other.sa_flags & (SA_NODEFER | SA_RESTART));
  OwnSigaction(signal, &action, nullptr);
  state.is_taken[index] = true;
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

void InstallCrashHandler(void (*report)(const CrashReport&), FaultHandler on_fault, bool debugged) {
  state.on_fault = on_fault;
  state.debugged = debugged;
  state.report = report;
  state.pid = getpid();
  // A forked rank may have inherited the handlers.
  if (const auto before = std::set_terminate(OnTerminate); before != OnTerminate)
    state.terminate_before = before;
  InstallAlternateStack();
  for (const int signal : kSignals) {
    struct sigaction now{};
    OwnSigaction(signal, nullptr, &now);
    if (now.sa_sigaction == OnSignal) continue;
    state.sanitizers[static_cast<std::size_t>(signal)] =
        BelongsToSanitizer(reinterpret_cast<void*>(now.sa_handler));
    StandBefore(signal, now);
  }
}

bool CanStep() { return kTellsWritesFromReads && !UnderThreadSanitizer() && !IsTraced(); }

bool PutBehindCrashHandler(int signal, const struct sigaction* action, struct sigaction* old) {
  const auto index = static_cast<std::size_t>(signal);
  if (is_own_call || !IsFaultSignal(signal) || !state.is_taken[index]) return false;
  const struct sigaction before = state.before[index];
  if (action != nullptr) {
    state.sanitizers[index] = false;
    StandBefore(signal, *action);
  }
  if (old != nullptr) *old = before;
  return true;
}

void ReportRecovery() {
  const int thread = state.thread_in_other_handler;
  // A signal is blocked for as long as its handler runs.
  if (thread != 0 && !BlocksSignal(thread, state.signal_in_other_handler)) ReportRecoveryOf(thread);
}

}  // namespace ranktest::internal
