#include "harness/rank/life.h"

#include <dlfcn.h>
#include <stdio_ext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "harness/model/backend_choice.h"
#include "harness/os/instrumentation.h"
#include "harness/os/process.h"
#include "harness/os/signals.h"
#include "harness/os/socket.h"
#include "harness/os/threads.h"
#include "harness/rank/last_words.h"
#include "harness/rank/runtime.h"
#include "harness/wire/codec.h"

namespace ranktest::internal {
namespace {

Command ReadCommand(int channel, FrameReader& reader) {
  std::array<char, 4096> buffer{};
  const auto frame = reader.Await([&] { return ReadSome(channel, buffer); });
  // Nobody is left to report to.
  if (!frame) _exit(EXIT_FAILURE);
  return DecodeCommand(frame->payload);
}

// So that what a rank printed before it crashed is not lost.
void Unbuffer() {
  // A spawned rank has run the start of main() again, and the supervisor has printed that already.
  __fpurge(stdout);
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  std::cout << std::unitbuf;
  std::clog << std::unitbuf;
}

// A forked rank's OpenMP library read its variables when the supervisor loaded it.
void SetOpenMpThreads(int threads) {
  if (void* const set = dlsym(RTLD_DEFAULT, "omp_set_num_threads")) {
    reinterpret_cast<void (*)(int)>(set)(threads);
  }
}

}  // namespace

RankLife::RankLife(Descriptor channel, LaunchKind launch) : launch_(launch) {
  auto assignment = std::get<Assignment>(ReadCommand(channel.get(), commands_));
  context_ = &RankContext::Create(std::move(channel), std::move(assignment));
  Unbuffer();
  ReportLastWords();
  try {
    const Assignment& mine = context_->assignment();
    ReplaceEnvironment(RankEnvironment(mine));
    if (!mine.surroundings.working_dir.empty())
      std::filesystem::current_path(mine.surroundings.working_dir);
    if (!UserSetsThreads(mine.surroundings)) SetOpenMpThreads(mine.spec.threads);
    if (Runtime* const runtime = InstalledRuntime()) runtime->Prepare();
    const SignalsBlocked blocked;
    control_ = std::thread([this] { ServeCommands(); });
    context_->calls().ExemptSanitizerThread();
  } catch (const std::exception& error) {
    context_->uplink().Send(SetupFailed{std::string("cannot prepare the rank: ") + error.what()});
    Finish();
  }
}

void RankLife::ServeCommands() {
  NameCurrentThread("ranktest");
  // The more ranks share the machine, the less often each may look around.
  const auto interval = std::chrono::milliseconds(std::max(20, context_->spec().world_size));
  while (true) {
    if (commands_.HasBytes() || WaitReadable(context_->channel(), interval)) {
      if (!Obey(ReadCommand(context_->channel(), commands_))) return;
    } else {
      context_->uplink().Flush();
      context_->calls().ReportIfStuck();
    }
  }
}

bool RankLife::Obey(const Command& command) {
  if (const auto* proceed = std::get_if<Proceed>(&command)) {
    context_->calls().Proceed(proceed->number);
  } else if (std::holds_alternative<TakeStacks>(command)) {
    StacksTaken stacks{{}, context_->calls().Awaited()};
    for (ThreadSample& thread : SampleThreads(std::chrono::seconds(1))) {
      stacks.threads.push_back(
          {thread.id == getpid(), std::move(thread.stack), std::move(thread.obstacle)});
    }
    // Aborted calls return at once, with nonsense that the test would go on to report.
    context_->Silence();
    if (Runtime* const runtime = InstalledRuntime()) runtime->AbortGpuWork();
    context_->uplink().Send(std::move(stacks));
  }
  return !std::holds_alternative<Release>(command);
}

void RankLife::Join() {
  context_->EnterPhase(Phase::kJoining);
  // Ranks start the test together, so that the time that they get to follow a failure is theirs.
  context_->calls().AwaitProceed(0);
  try {
    Runtime* const runtime = InstalledRuntime();
    const BackendKind backend = ChooseBackendOrFinish(runtime);
    if (runtime != nullptr) {
      context_->uplink().SendLater(BackendChosen{backend});
      runtime->JoinGroup(backend);
    }
  } catch (const std::exception& error) {
    context_->uplink().Send(
        SetupFailed{std::string("cannot make the process group: ") + error.what()});
    Finish();
  }
  joined_ = true;
}

BackendKind RankLife::ChooseBackendOrFinish(Runtime* runtime) {
  const CaseSpec& spec = context_->spec();
  const BackendChoice choice =
      ChooseBackend(spec, runtime != nullptr && MayUseGpus(spec) ? runtime->CountGpus() : 0);
  if (choice.obstacle.empty()) return choice.backend;
  context_->uplink().Send(choice.fails ? Event(SetupFailed{choice.obstacle})
                                       : Event(Skipped{spec.file, spec.line, choice.obstacle}));
  Finish();
}

void RankLife::Leave() const {
  Runtime* const runtime = InstalledRuntime();
  if (joined_ && runtime != nullptr) runtime->LeaveGroup();
}

void RankLife::Finish() {
  // A child that the test forked has come back from the test.
  if (context_->uplink().InForkedChild()) ExitQuickly(EXIT_SUCCESS);
  FlushStreams();
  // No rank leaves before all have finished: closing its connections would break the others.
  context_->uplink().Send(Finished{joined_});
  if (control_.joinable()) {
    control_.join();
  } else {
    while (Obey(ReadCommand(context_->channel(), commands_))) {
    }
  }
  Exit();
}

void RankLife::Exit() {
  Runtime* const runtime = InstalledRuntime();
  if (joined_ && runtime != nullptr) {
    runtime->AbortGpuWork();
    SkipTimeWait();
  }
  // A forked rank's static objects are the supervisor's, and their destructors may remove its
  // files. A spawned rank's are its own, and gMock looks for leaked mocks in one of them.
  if (launch_ == LaunchKind::kFork || SanitizerHasReported() ||
      (runtime != nullptr && !runtime->Destroy())) {
    CheckForLeaks();
    ExitQuickly(SanitizerHasReported() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  ExitWithDestructors();
}

}  // namespace ranktest::internal
