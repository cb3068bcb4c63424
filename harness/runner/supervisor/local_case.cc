#include "harness/runner/supervisor/local_case.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>

#include "harness/runner/protocol/codec.h"
#include "harness/runner/rank/emulator.h"
#include "harness/runner/rank/runtime.h"
#include "harness/runner/report/suppression.h"
#include "harness/runner/supervisor/run.h"
#include "harness/support/os/process.h"
#include "harness/support/os/signals.h"
#include "harness/support/stacks/symbol_table.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {
namespace {

LocalCase::Owner owner;
std::atomic<LocalCase*> local_case{nullptr};

std::shared_ptr<Suppressions>& OwnSuppressions() {
  static auto* const suppressions = new std::shared_ptr<Suppressions>;
  return *suppressions;
}

CaseReport ReportOf(CaseRecord record) {
  owner.review(record);
  if (SymbolTable symbols; OwnSuppressions()) Suppress(*OwnSuppressions(), symbols, record);
  const Verdict verdict = Judge(record.spec, record.history);
  return ReportCase(record, verdict, NameStacks(StacksToName(record, verdict)), std::nullopt);
}

}  // namespace

void LocalCase::Offer(Owner front_end) {
  owner = front_end;
  LocalContextSource() = Context;
}

void LocalCase::SuppressWith(std::shared_ptr<Suppressions> suppressions) {
  OwnSuppressions() = std::move(suppressions);
}

LocalCase* LocalCase::Find() {
  LocalCase* const own = local_case;
  return own == nullptr || own->context_.uplink().InForkedChild() || own->abandoned_ ? nullptr
                                                                                     : own;
}

RankContext& LocalCase::Context() {
  if (LocalCase* const ready = local_case) return ready->context_;
  // Beginning the case asks for its context.
  static auto& mutex = *new std::recursive_mutex;
  static LocalCase* begun = nullptr;
  const std::scoped_lock lock(mutex);
  if (begun != nullptr) return begun->context_;
  begun = new LocalCase(owner.describe());
  begun->context_.RunOn(ChoosePlatform(begun->context_.spec(), 1).platform);
  // A program may have the emulated MPI, and no emulated GPUs.
  Emulator* const emulator = InstalledEmulator();
  if (emulator != nullptr) emulator->BeginCase();
  if (Runtime* const runtime = InstalledRuntime()) runtime->BeginLocalCase();
  begun->context_.EnterPhase(Phase::kBody);
  if (emulator != nullptr)
    InstallCrashHandler(OnCrash, emulator->fault_handler(), /*debugged=*/false);
  local_case = begun;
  return begun->context_;
}

LocalCase::LocalCase(Assignment assignment)
    : context_([this](std::string_view bytes) { TakeEvents(bytes); }, std::move(assignment)),
      run_(context_.spec(), CaseRun::Clock::now(),
           [this](int /*rank*/, const Command& command) { commands_.push_back(command); }) {}

// The sender holds locks that a command may need, so this leaves those to the control thread.
void LocalCase::TakeEvents(std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  if (abandoned_) return;
  frames_.Feed(bytes);
  while (const auto frame = frames_.Next()) {
    const Event event = DecodeEvent(frame->payload);
    has_news_ = true;
    if (const auto* misused = std::get_if<GpuMisused>(&event))
      has_read_gpu_memory_ = misused->ends_rank;
    const bool may_get_stuck = std::holds_alternative<CallMade>(event) ||
                               std::holds_alternative<Resumed>(event) ||
                               std::holds_alternative<ExitCalled>(event);
    if (may_get_stuck && !control_.joinable()) {
      const SignalsBlocked blocked;
      control_ = std::thread([this] { Control(); });
    }
    run_.OnEvent(0, event);
  }
  changed_.notify_all();
}

void LocalCase::Control() {
  NameCurrentThread(kControlThreadName);
  for (std::unique_lock lock(mutex_); !abandoned_; lock.lock()) {
    run_.Advance(CaseRun::Clock::now());
    const auto commands = std::exchange(commands_, {});
    if (std::ranges::any_of(commands, [](const Command& command) {
          return std::holds_alternative<Stop>(command);
        })) {
      Conclude();
      EndProgram(EXIT_FAILURE);
    }
    const bool is_quiet =
        commands.empty() &&
        changed_.wait_for(lock, std::chrono::milliseconds(20)) == std::cv_status::timeout;
    lock.unlock();
    for (const Command& command : commands) context_.Obey(command);
    if (!is_quiet) continue;
    if (Emulator* const emulator = InstalledEmulator()) emulator->EndOverdueCalls();
    context_.uplink().Flush();
    context_.calls().waits().ReportIfStuck();
  }
}

std::optional<CaseReport> LocalCase::EndPart(bool ends_test) {
  if (ends_test) {
    if (Emulator* const emulator = InstalledEmulator()) emulator->FinishWork();
    context_.open_calls().ReportUnawaited();
  }
  context_.uplink().Flush();
  context_.StartAfresh();
  std::unique_lock lock(mutex_);
  if (!std::exchange(has_news_, false)) return std::nullopt;
  run_.OnEvent(0, PartEnded{});
  run_.Advance(CaseRun::Clock::now());
  std::optional<PartNews> news = run_.TakePartNews();
  if (!news) {
    run_.OnEvent(0, Finished{true});
    Conclude();
    EndProgram(EXIT_FAILURE);
  }
  run_.BeginPart({}, {0});
  lock.unlock();
  CaseReport report = ReportOf(std::move(news->record));
  if (report.outcome == Outcome::kPassed && report.notes.empty()) return std::nullopt;
  return report;
}

void LocalCase::Abandon() {
  {
    const std::scoped_lock lock(mutex_);
    abandoned_ = true;
    changed_.notify_all();
  }
  if (control_.joinable()) control_.join();
}

void LocalCase::Conclude() {
  run_.Advance(CaseRun::Clock::now());
  run_.OnEvent(0, Exited{0, SIGKILL, true});
  run_.OnEvent(kAllRanks, Cleared{});
  const CaseReport report = ReportOf(std::move(run_).Close());
  const std::string where = owner.prepare_end();
  std::cout << report.notes << AsPrinted(report.parts) << "\nranktest: this ends the run" << where
            << ".\n";
  FlushStreams();
}

void LocalCase::OnCrash(const CrashReport& crash) {
  InstalledEmulator()->BeforeDeath();
  // Otherwise the program's own handler gets it, and may recover.
  if (LocalCase* const own = Find();
      own != nullptr && (crash.fatal || crash.to_sanitizer || own->has_read_gpu_memory_)) {
    // A report takes locks, of which the crash may have left one taken.
    constexpr unsigned kSecondsForTheReport = 60;
    std::signal(SIGALRM, SIG_DFL);
    alarm(kSecondsForTheReport);
    std::string scratch;
    // Signal 0 says nothing, and brings the events that have not been sent yet.
    own->context_.uplink().SendFromSignalHandler(Crashed{0, false, "", ""}, scratch);
    own->mutex_.lock();
    own->run_.OnEvent(0, Crashed{crash.signal, true, PortableStack(crash.stack.view()),
                                 std::string(crash.exception)});
    own->Conclude();
    if (own->has_read_gpu_memory_) EndProgram(EXIT_FAILURE);
  }
  if (!crash.fatal) return;
  std::signal(crash.signal, SIG_DFL);
  UnblockAllSignals();
  std::raise(crash.signal);
}

}  // namespace ranktest::internal
