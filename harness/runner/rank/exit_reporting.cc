#include "harness/runner/rank/exit_reporting.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <exception>
#include <optional>

#include "harness/runner/rank/context.h"
#include "harness/runner/rank/emulator.h"
#include "harness/support/os/early_exit.h"
#include "harness/support/os/inheritance.h"
#include "harness/support/os/instrumentation.h"
#include "harness/support/os/process.h"
#include "harness/support/stacks/crash_handler.h"
#include "harness/support/stacks/script_frames.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {
namespace {

constexpr std::size_t kMaxStackBytes = std::size_t{24} << 10;

// Made beforehand, since a crash may come from inside malloc().
struct Prepared {
  Event event{Crashed{}};
  std::string frame;
  bool main_had_threads = HasEverHadThreads();
  std::optional<LaunchKind> exiting;
  std::function<void()> last;
  std::atomic<bool> ignores_crashes{false};
};
Prepared* prepared = nullptr;
const Inheritance* inheritance = nullptr;

void BeforeDeath() {
  if (InstalledEmulator() != nullptr) InstalledEmulator()->BeforeDeath();
}

RawStack StackOfExit() { return PortableStack(StackToShow(CurrentStack()).view()); }

void BeforeExit() {
  // The harness has woken it, and is about to kill it.
  while (ThisRank().uplink().muted()) pause();
  ReportRecovery();
  BeforeDeath();
  ThisRank().CheckMpi();
}

void OnCrash(const CrashReport& report) {
  if (prepared->ignores_crashes) return;
  BeforeDeath();
  auto& crashed = std::get<Crashed>(prepared->event);
  crashed.signal = report.signal;
  crashed.fatal = report.fatal;
  crashed.near_null = report.near_null;
  crashed.to_sanitizer = report.to_sanitizer;
  crashed.exception = report.exception.substr(0, crashed.exception.capacity());
  crashed.stack.clear();
  AppendPortableStack(report.stack.view(), kMaxStackBytes, crashed.stack);
  RankContext::Find()->uplink().SendFromSignalHandler(prepared->event, prepared->frame);
}

// main() never comes to its end in a rank, so a global std::thread that it would join is still
// joinable. Its destructor calls std::terminate(), and a second exit() goes on with the next
// object.
void ForgiveMainsThreads() {
  static const std::terminate_handler before = std::set_terminate([] {
    if (!std::current_exception()) std::exit(EXIT_SUCCESS);
    before();
  });
}

[[noreturn]] void EndOrderlyExit(int status) {
  prepared->last();
  CheckForLeaks();
  ExitQuickly(SanitizerHasReported() ? EXIT_FAILURE : status);
}

// Handlers run in the reverse of their order, so this one comes after those of the rank's own
// static objects, and before all older ones.
void OnExit(int status, void* /*argument*/) {
  if (prepared->exiting) {
    if (prepared->main_had_threads) ForgiveMainsThreads();
    if (prepared->exiting == LaunchKind::kFork && !SpareInheritance(*inheritance))
      EndOrderlyExit(status);
    EndExitWith(EndOrderlyExit);
    return;
  }
  if (Uplink& uplink = RankContext::Find()->uplink(); !uplink.InForkedChild()) {
    BeforeExit();
    uplink.Send(ExitCalled{StackOfExit()});
  }
  ExitQuickly(status);
}

}  // namespace

void ReportCrashes(bool debugged) {
  prepared = new Prepared;
  std::get<Crashed>(prepared->event).stack.reserve(kMaxStackBytes);
  std::get<Crashed>(prepared->event).exception.reserve(kMaxExceptionBytes);
  prepared->frame.reserve(2 * kMaxStackBytes + kMaxExceptionBytes);
  InstallCrashHandler(
      OnCrash,
      InstalledEmulator() != nullptr ? InstalledEmulator()->fault_handler() : FaultHandler(),
      debugged);
}

void ReportExits() { on_exit(OnExit, nullptr); }

void ReportFailedExit(int status, std::string how, bool with_stack) {
  BeforeExit();
  ThisRank().uplink().Send(ExitCalled{with_stack ? StackOfExit() : "", status, std::move(how)});
}

void EndRank(int status, std::string how) {
  FlushStreams();
  ReportFailedExit(status, std::move(how), true);
  // Outside ranks, another thread writes the report and then ends the process.
  while (RankContext::Find() == nullptr && !ThisRank().uplink().InForkedChild()) pause();
  ExitQuickly(status % 256 == 0 ? EXIT_FAILURE : status);
}

void IgnoreCrashes() { prepared->ignores_crashes = true; }

void ExitQuickly(int status) {
  FlushStreams();
  WriteCoverage();
  _exit(status);
}

void NoteInheritance() { inheritance = new Inheritance(ListInheritance()); }

void ExitWithDestructors(LaunchKind launch, std::function<void()> last) {
  prepared->exiting = launch;
  prepared->last = std::move(last);
  std::exit(EXIT_SUCCESS);
}

}  // namespace ranktest::internal
