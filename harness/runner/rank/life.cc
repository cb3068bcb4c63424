#include "harness/runner/rank/life.h"

#include <stdio_ext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "harness/runner/config/platform.h"
#include "harness/runner/protocol/codec.h"
#include "harness/runner/rank/broken_pipe.h"
#include "harness/runner/rank/emulator.h"
#include "harness/runner/rank/exit_reporting.h"
#include "harness/runner/rank/file_points.h"
#include "harness/runner/rank/gloo_pollers.h"
#include "harness/runner/rank/mpi.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/instrumentation.h"
#include "harness/support/os/machine.h"
#include "harness/support/os/network.h"
#include "harness/support/os/openmp.h"
#include "harness/support/os/process.h"
#include "harness/support/os/signals.h"
#include "harness/support/os/tracing.h"
#include "harness/support/os/tuning.h"
#include "harness/support/stacks/crash_handler.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {

namespace {

// So that what a rank printed before it crashed is not lost.
void Unbuffer(const CaseSpec& spec) {
  // A spawned rank has run the start of main() again, and the supervisor has printed that already.
  if (!spec.is_program) __fpurge(stdout);
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  std::cout << std::unitbuf;
  std::clog << std::unitbuf;
}

}  // namespace

RankLife::RankLife(Descriptor channel, LaunchKind launch)
    : channel_(std::move(channel)), launch_(launch) {
  Assignment first = std::get<Assignment>(ReadCommand());
  Unbuffer(first.spec);
  Begin(std::move(first));
}

Command RankLife::ReadCommand() {
  std::array<char, 16384> buffer{};
  const auto frame = commands_.Await([&] { return ReadSome(channel_.get(), buffer); });
  // Nobody is left to report to.
  if (!frame) _exit(EXIT_FAILURE);
  return DecodeCommand(frame->payload);
}

void RankLife::Begin(Assignment assignment) {
  if (contexts_.size() == 2) contexts_.pop_front();
  // If the other end has gone, the control thread notices and ends the process.
  const auto write = [socket = channel_.get()](std::string_view bytes) { SendAll(socket, bytes); };
  contexts_.push_back(std::make_unique<RankContext>(write, std::move(assignment)));
  context().BecomeCurrent();
  const Assignment& mine = context().assignment();
  joined_ = false;
  kept_ ? context().EnterPhase(Phase::kStarting)
        : ReportCrashes(mine.spec.debug != DebugMode::kOff);
  if (!kept_ && !IsStartedProgram(mine)) ReportExits();
  try {
    // A wrapper or a script was started with it, and may have added to it.
    if (!IsWrapped(mine.surroundings, mine.rank) && !IsStartedProgram(mine))
      ReplaceEnvironment(RankEnvironment(mine));
    if (!mine.surroundings.working_dir.empty())
      std::filesystem::current_path(mine.surroundings.working_dir);
    // Starting OpenMP and MKL takes longer than a small case. Fresh ones will read the variables.
    const bool variables_suffice = IsStartedProgram(mine) || (mine.surroundings.openmp_is_fresh &&
                                                              mine.spec.threads == 1 && !kept_);
    const bool set_threads = !UserSetsThreads(mine.surroundings) && !variables_suffice;
    if (set_threads) SetOpenMpThreads(mine.spec.threads);
    if (Emulator* const emulator = InstalledEmulator()) emulator->BeginCase();
    if (Runtime* const runtime = InstalledRuntime()) runtime->Prepare(set_threads);
    if (mine.outnumbers_cores) RunAsBatch();
    StartControlThread();
    context().calls().waits().ExemptSanitizerThread();
  } catch (const std::exception& error) {
    context().uplink().Send(SetupFailed{std::string("cannot prepare the rank: ") + error.what()});
    GiveUp();
  }
  if (!IsDebugged(mine.spec, mine.rank)) return;
  AllowAnyTracer();
  context().uplink().Send(Debuggable{getpid(), HostName()});
  if (mine.spec.debug == DebugMode::kWait) context().HoldForDebugger();
}

void RankLife::StartControlThread() {
  const SignalsBlocked blocked;
  control_ = std::thread([this] { ServeCommands(); });
}

// ThreadSanitizer would wait a second for it, and valgrind would call its memory a leak.
bool RankLife::ServesUntilExit() {
  const Assignment& mine = context().assignment();
  return !kept_ && !UnderThreadSanitizer() && !IsWrapped(mine.surroundings, mine.rank);
}

void RankLife::ServeCommands() {
  NameCurrentThread(kControlThreadName);
  // The more ranks share the machine, the less often each may look around.
  const auto interval = std::chrono::milliseconds(std::max(20, context().spec().world_size));
  while (true) {
    const bool is_asked = !commands_.HasBytes() && context().turns().AnswerIfQuiet();
    if (commands_.HasBytes() ||
        WaitReadable(channel_.get(), is_asked ? std::chrono::milliseconds(1) : interval)) {
      if (Obey(ReadCommand())) continue;
      const bool stays = ServesUntilExit();
      last_command_.release();
      if (!stays) return;
    } else {
      ReportRecovery();
      if (Emulator* const emulator = InstalledEmulator()) emulator->EndOverdueCalls();
      context().uplink().Flush();
      if (!is_asked && !context().turns().AnyHeld()) context().calls().waits().ReportIfStuck();
    }
  }
}

bool RankLife::Obey(const Command& command) {
  context().Obey(command);
  if (const auto* part = std::get_if<PartBegun>(&command)) {
    context().GivePart(*part);
  } else if (std::holds_alternative<TakeStacks>(command)) {
    // Sampling cuts sleeps short, and aborted calls return at once with nonsense. What the test
    // does after that is the harness's doing.
    context().uplink().Mute();
    StacksTaken stacks = context().calls().waits().Describe();
    const std::set<int> busy = context().calls().waits().BusyThreads();
    for (ThreadSample& thread : SampleThreads(std::chrono::seconds(1))) {
      stacks.threads.push_back({thread.id == getpid(), std::move(thread.stack),
                                std::move(thread.obstacle), busy.contains(thread.id)});
    }
    if (Runtime* const runtime = InstalledRuntime()) runtime->AbortGpuWork();
    context().uplink().SendLast(std::move(stacks));
  }
  if (!std::holds_alternative<Keep>(command) && !std::holds_alternative<Release>(command))
    return true;
  kept_ = std::holds_alternative<Keep>(command);
  return false;
}

void RankLife::Join() {
  if (joined_) return;
  context().EnterPhase(Phase::kJoining);
  // Ranks start the test together, so that the time that they get to follow a failure is theirs.
  context().calls().AwaitProceed(kAllHaveJoined);
  try {
    Runtime* const runtime = InstalledRuntime();
    const GpuAllotment gpus = AllotGpusOf(runtime);
    const Platform platform = ChoosePlatformOrGiveUp(gpus);
    if (gpus.shared) ShareGpus(gpus);
    context().RunOn(platform);
    const bool is_emulated = platform.device == DeviceKind::kEmulatedGpu;
    if (runtime != nullptr || is_emulated) {
      context().uplink().SendLater(PlatformChosen{platform});
      SurviveBackendsBrokenPipes();
      ExemptGlooPollers();
    }
    if (is_emulated) InstalledEmulator()->Join();
    const auto rank = static_cast<std::size_t>(context().assignment().rank);
    if (runtime != nullptr) runtime->JoinGroup(platform, gpus.first.empty() ? 0 : gpus.first[rank]);
  } catch (const std::exception& error) {
    context().uplink().Send(
        SetupFailed{std::string("cannot make the process group: ") + error.what()});
    GiveUp();
  }
  joined_ = true;
  if (HoldsAtFiles(context().spec().schedule)) HoldThreadsAtFiles();
  context().turns().Start();
}

GpuAllotment RankLife::AllotGpusOf(Runtime* runtime) {
  const CaseSpec& spec = context().spec();
  if (!MayUseGpus(spec)) return {};
  if (runtime != nullptr && runtime->HasNccl()) return AllotGpus(spec, runtime->GpusOfRanks());
  return AllotGpus(spec, std::vector<GpuNames>(static_cast<std::size_t>(spec.world_size)));
}

void RankLife::ShareGpus(const GpuAllotment& gpus) {
  const Assignment& mine = context().assignment();
  context().MoveTo(PlaceOnSharedGpus(mine, gpus));
  for (const auto& [name, value] : PlacementVariables(mine.placement))
    setenv(name.c_str(), value.c_str(), /*replace=*/1);
  for (const auto& [name, value] : SharingVariables(mine))
    setenv(name.c_str(), value.c_str(), name == "NCCL_HOSTID" ? 1 : 0);
}

Platform RankLife::ChoosePlatformOrGiveUp(const GpuAllotment& gpus) {
  const Assignment& mine = context().assignment();
  const CaseSpec& spec = mine.spec;
  const PlatformChoice choice = ChoosePlatform(spec, RanksOnMachine(mine), gpus.shortage);
  if (choice.obstacle.empty()) return choice.platform;
  context().uplink().Send(choice.fails ? Event(SetupFailed{choice.obstacle})
                                       : Event(Skipped{spec.file, spec.line, choice.obstacle}));
  GiveUp();
}

void RankLife::Leave() {
  FinishCalls();
  if (Runtime* const runtime = InstalledRuntime(); joined_ && runtime != nullptr)
    runtime->LeaveGroup();
}

void RankLife::FinishCalls() {
  if (Emulator* const emulator = InstalledEmulator(); joined_ && emulator != nullptr)
    emulator->FinishWork();
  context().open_calls().ReportUnawaited();
}

bool RankLife::HasUnfinishedWork() {
  Emulator* const emulator = InstalledEmulator();
  return context().open_calls().AnyUnfinished() || (emulator != nullptr && !emulator->IsIdle());
}

void RankLife::AwaitLastCommand(bool reusable) {
  // A child that the test forked has come back from the test.
  if (context().uplink().InForkedChild()) ExitQuickly(EXIT_SUCCESS);
  context().turns().End();
  FlushStreams();
  // No rank leaves before all have finished: closing its connections would break the others.
  context().uplink().Send(Finished{joined_, reusable});
  if (control_.joinable()) {
    last_command_.acquire();
    if (!ServesUntilExit()) control_.join();
  } else {
    while (Obey(ReadCommand())) {
    }
  }
}

void RankLife::Finish() {
  Runtime* const runtime = InstalledRuntime();
  // Those of TearDownTestSuite() and of the Environments.
  FinishCalls();
  AwaitLastCommand(context().spec().reuse && joined_ && !HasChildren() && !SanitizerHasReported() &&
                   !context().calls().any_failed() && !HasUnfinishedWork() &&
                   !context().open_calls().AnyHeld() && !TheMpiHooks().is_started &&
                   (runtime == nullptr || runtime->CanReset()));
  if (!kept_) Exit();
  Emulator* const emulator = InstalledEmulator();
  if ((runtime == nullptr || runtime->Reset()) && (emulator == nullptr || emulator->IsAsNew())) {
    context().uplink().Send(WasReset{});
    if (std::optional<Assignment> next = AwaitAssignment()) {
      Begin(std::move(*next));
      return;
    }
    context().uplink().Send(Finished{true, false});
  }
  kept_ = false;
  if (ServesUntilExit()) StartControlThread();
  Exit();
}

void RankLife::FinishProgram(const std::function<void()>& clean_up) {
  Leave();
  if (!clean_up) IgnoreCrashes();
  AwaitLastCommand(false);
  if (clean_up) {
    const std::uint64_t calls_before = context().calls().count();
    clean_up();
    if (context().calls().count() != calls_before) AwaitOthersLeaving();
  }
  if (Emulator* const emulator = InstalledEmulator()) emulator->AtExit();
  context().uplink().Flush();
  Disconnect();
}

std::optional<Assignment> RankLife::AwaitAssignment() {
  while (true) {
    Command command = ReadCommand();
    if (std::holds_alternative<Release>(command)) return std::nullopt;
    if (auto* assignment = std::get_if<Assignment>(&command)) return std::move(*assignment);
  }
}

void RankLife::GiveUp() {
  AwaitLastCommand(false);
  Exit();
}

void RankLife::Exit() {
  // LeakSanitizer needs ptrace for itself.
  const bool debugged = IsDebugged(context().spec(), context().assignment().rank);
  // A backend's destructor would wait for an unfinished call for ever.
  if (debugged || SanitizerHasReported() || HasUnfinishedWork() || context().spec().is_program) {
    if (joined_ && InstalledRuntime() != nullptr) InstalledRuntime()->AbortGpuWork();
    Disconnect();
    if (!debugged) CheckForLeaks();
    ExitQuickly(SanitizerHasReported() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  // By then CUDA has been unloaded, and so NCCL cannot be aborted. All its calls have ended.
  ExitWithDestructors(launch_, [this, calls_before = context().calls().count()] {
    if (context().calls().count() != calls_before) AwaitOthersLeaving();
    if (Emulator* const emulator = InstalledEmulator(); joined_ && emulator != nullptr)
      emulator->AtExit();
    context().uplink().Flush();
    Disconnect();
  });
}

void RankLife::AwaitOthersLeaving() {
  FinishCalls();
  context().uplink().Send(Leaving{});
  while (!control_.joinable() && !context().calls().HasProceeded(kAllAreLeaving))
    Obey(ReadCommand());
  context().calls().AwaitProceed(kAllAreLeaving);
}

void RankLife::Disconnect() const {
  Runtime* const runtime = InstalledRuntime();
  SkipTimeWaitsOfGloo();
  if (joined_ && runtime != nullptr) runtime->DropConnections();
}

}  // namespace ranktest::internal
