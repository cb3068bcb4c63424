#include "harness/runner/rank/context.h"

#include <ostream>
#include <stdexcept>
#include <thread>
#include <utility>

#include <ranktest/context.h>
#include <ranktest/gpu.h>

#include "harness/runner/rank/emulator.h"
#include "harness/runner/rank/mpi.h"
#include "harness/runner/rank/runtime.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/tracing.h"

namespace ranktest::internal {
namespace {

std::atomic<RankContext*> current{nullptr};

}  // namespace

Runtime*& InstalledRuntime() {
  static Runtime* runtime = nullptr;
  return runtime;
}

Emulator*& InstalledEmulator() {
  static Emulator* emulator = nullptr;
  return emulator;
}

RankContext& (*&LocalContextSource())() {
  static RankContext& (*source)() = nullptr;
  return source;
}

RankContext::RankContext(Uplink::Write write, Assignment assignment)
    : assignment_(std::move(assignment)),
      uplink_(std::move(write)),
      calls_(assignment_, uplink_, failures_, cut_short_),
      fault_injector_(assignment_, uplink_, calls_) {}

void RankContext::BecomeCurrent() { current = this; }

RankContext::~RankContext() {
  if (current == this) current = nullptr;
}

RankContext* RankContext::Find() { return current; }

RankContext& RankContext::For(std::string_view function) {
  if (current != nullptr) return *current;
  throw std::logic_error(
      std::string(function) +
      " was called outside a rank. Use it in a DIST_TEST or its fixture. Plain tests run in the "
      "supervisor, and so do SetUpTestSuite() and Environments, as well as on the ranks: there, "
      "ask ranktest::InRank() first.");
}

void RankContext::CheckMpi() {
  if (const std::string complaint = ComplaintAboutMpi(assignment_);
      !complaint.empty() && !has_told_of_mpi_.exchange(true))
    uplink_.Send(SetupFailed{complaint});
}

void RankContext::EnterPhase(Phase phase) {
  CheckMpi();
  phase_ = phase;
  uplink_.Send(PhaseEntered{phase, calls_.Now()});
  if (phase == (spec().is_program ? Phase::kProgram : Phase::kBody) &&
      spec().debug == DebugMode::kStart && IsDebugged(spec(), assignment_.rank) &&
      !HoldForDebugger()) {
    uplink_.Send(SetupFailed{"gdb ended without having attached to the rank."});
  }
}

bool RankContext::HoldForDebugger() {
  // Under a schedule this is no sleep of the test's. But gdb waits for all the chosen ranks, so of
  // several, each must get its turn.
  std::optional<Turns::Busy> busy;
  if (spec().debug_ranks.size() == 1 || spec().debug == DebugMode::kFailure) busy.emplace(turns_);
  uplink_.Send(Held{});
  while (!IsTraced()) {
    if (calls_.HasProceeded(kDebuggerIsGone)) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

void RankContext::Obey(const Command& command) {
  std::visit(Overloaded{[this](const Proceed& proceed) { calls_.Proceed(proceed); },
                        [this](const Turn& turn) { turns_.Give(turn); },
                        [this](const TellWhenQuiet&) { turns_.Ask(); },
                        [this](const LookAgain& look) { calls_.waits().LookAgain(look.round); },
                        [](const GiveWay&) { InstalledEmulator()->GiveWay(); }, [](const auto&) {}},
             command);
}

void RankContext::GivePart(PartBegun part) {
  const std::scoped_lock lock(part_mutex_);
  part_ = std::move(part);
  part_given_.notify_one();
}

PartBegun RankContext::AwaitPart() {
  std::unique_lock lock(part_mutex_);
  part_given_.wait(lock, [this] { return part_.has_value(); });
  StartAfresh();
  return std::exchange(part_, std::nullopt).value_or(PartBegun());
}

void RankContext::StartAfresh() {
  cut_short_ = false;
  calls_.waits().NoteActivity();
  calls_.ForgetReports();
  if (Emulator* const emulator = InstalledEmulator()) emulator->ForgetReports();
}

void RankContext::Serve(Call call) {
  turns_.BeforeCall();
  fault_injector_.BeforeCall();
  fault_injector_.AtCompletion(calls_.Serve(std::move(call)));
}

void RankContext::Report(Failed failed) {
  if (uplink_.muted()) return;
  CheckMpi();
  if (failed.fatal) cut_short_ = true;
  failed.failures_before = failures_++;
  failed.message = CutMiddle(failed.message, MessageLimit(spec()));
  failed.traceback = CutMiddle(failed.traceback, kMaxMessageBytes);
  uplink_.Send(std::move(failed));
  if (spec().debug == DebugMode::kFailure && !uplink_.InForkedChild()) HoldForDebugger();
}

void RankContext::Report(Skipped skipped) {
  cut_short_ = true;
  skipped.reason = CutMiddle(skipped.reason, kMaxMessageBytes);
  uplink_.Send(std::move(skipped));
}

}  // namespace ranktest::internal

namespace ranktest {

using internal::RankContext;

bool InRank() { return RankContext::Find() != nullptr; }

int Rank() { return RankContext::For("ranktest::Rank()").assignment().rank; }

int WorldSize() { return RankContext::For("ranktest::WorldSize()").spec().world_size; }

int Stage() { return RankContext::For("ranktest::Stage()").spec().stage; }
int LocalRank() {
  return RankContext::For("ranktest::LocalRank()").assignment().placement.local_rank;
}

int LocalWorldSize() {
  return RankContext::For("ranktest::LocalWorldSize()").assignment().placement.local_size;
}

int NodeRank() { return RankContext::For("ranktest::NodeRank()").assignment().placement.node; }

std::filesystem::path SharedDir() {
  return SharedDirOf(RankContext::For("ranktest::SharedDir()").assignment());
}

void Barrier(detail::Here here) {
  RankContext& rank = RankContext::For("ranktest::Barrier()");
  internal::Call call;
  call.kind = internal::CallKind::kHarnessBarrier;
  call.site = rank.calls().SiteAt(here.file, here.line);
  rank.Serve(std::move(call));
  rank.turns().AfterWait();
}

std::int64_t PeakGpuMemory() {
  const RankContext& rank = RankContext::For("ranktest::PeakGpuMemory()");
  using enum internal::DeviceKind;
  if (rank.platform().device == kEmulatedGpu) return internal::InstalledEmulator()->PeakBytes();
  if (rank.platform().device == kGpu) return internal::InstalledRuntime()->PeakGpuBytes();
  throw std::logic_error(
      "ranktest::PeakGpuMemory() needs a GPU. Link ranktest::emulated_gpu or "
      "ranktest::emulated_cuda, and say "
      "Backends(\"nccl\").");
}

std::vector<CallRecord> Calls() { return RankContext::For("ranktest::Calls()").history().List(); }

std::ostream& operator<<(std::ostream& out, const CallRecord& call) {
  out << call.kind;
  for (const auto& shape : call.shapes) out << " [" << internal::JoinNumbers(shape, ",") << "]";
  return out << " (" << call.bytes << " bytes)";
}

}  // namespace ranktest
