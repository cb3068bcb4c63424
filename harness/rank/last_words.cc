#include "harness/rank/last_words.h"

#include <unistd.h>

#include <cstdlib>
#include <exception>

#include "harness/os/crash_handler.h"
#include "harness/os/instrumentation.h"
#include "harness/os/process.h"
#include "harness/rank/context.h"

namespace ranktest::internal {
namespace {

constexpr std::size_t kMaxStackBytes = std::size_t{24} << 10;

// Made beforehand, since a crash may come from inside malloc().
struct Prepared {
  Event event{Crashed{}};
  std::string frame;
  bool exiting = false;
};
Prepared* prepared = nullptr;

void OnCrash(const CrashReport& report) {
  auto& crashed = std::get<Crashed>(prepared->event);
  crashed.signal = report.signal;
  crashed.fatal = report.fatal;
  crashed.to_sanitizer = report.to_sanitizer;
  crashed.exception = report.exception.substr(0, crashed.exception.capacity());
  AppendPortableStack(report.stack.view(), kMaxStackBytes, crashed.stack);
  RankContext::Find()->uplink().SendFromSignalHandler(prepared->event, prepared->frame);
}

// Handlers run in the reverse of their order, so this one comes before all that were inherited.
void OnExit(int status, void* /*argument*/) {
  if (prepared->exiting) return;
  RankContext::Find()->uplink().Send(ExitCalled{PortableStack(CurrentStack().view())});
  ExitQuickly(status);
}

}  // namespace

void ReportLastWords(bool debugged) {
  prepared = new Prepared;
  std::get<Crashed>(prepared->event).stack.reserve(kMaxStackBytes);
  std::get<Crashed>(prepared->event).exception.reserve(2048);
  prepared->frame.reserve(2 * kMaxStackBytes);
  InstallCrashHandler(OnCrash, debugged);
  on_exit(OnExit, nullptr);
}

void ExitQuickly(int status) {
  FlushStreams();
  WriteCoverage();
  _exit(status);
}

void ExitWithDestructors() {
  prepared->exiting = true;
  // main() never comes to its end here, so a global std::thread that it would join still runs.
  static const std::terminate_handler before = std::set_terminate([] {
    if (!std::current_exception()) ExitQuickly(EXIT_SUCCESS);
    before();
  });
  std::exit(EXIT_SUCCESS);
}

}  // namespace ranktest::internal
