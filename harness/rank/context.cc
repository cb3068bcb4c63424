#include "harness/rank/context.h"

#include <stdexcept>
#include <utility>

#include <ranktest/context.h>

#include "harness/model/limits.h"
#include "harness/model/text.h"
#include "harness/os/process.h"
#include "harness/rank/runtime.h"

namespace ranktest::internal {
namespace {

RankContext* current = nullptr;

}  // namespace

Runtime*& InstalledRuntime() {
  static Runtime* runtime = nullptr;
  return runtime;
}

RankContext::RankContext(Descriptor channel, Assignment assignment)
    : channel_(std::move(channel)),
      assignment_(std::move(assignment)),
      uplink_(channel_.get()),
      calls_(assignment_.spec, uplink_, failures_) {}

RankContext& RankContext::Create(Descriptor channel, Assignment assignment) {
  current = new RankContext(std::move(channel), std::move(assignment));
  return *current;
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

void RankContext::EnterPhase(Phase phase) {
  uplink_.Send(PhaseEntered{phase, MonotonicMicroseconds()});
}

void RankContext::Report(Failed failed) {
  if (silenced_) return;
  if (failed.fatal) cut_short_ = true;
  failed.failures_before = failures_++;
  failed.message = CutMiddle(failed.message, kMaxMessageBytes);
  uplink_.Send(std::move(failed));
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

int LocalRank() {
  return RankContext::For("ranktest::LocalRank()").assignment().rank % LocalWorldSize();
}

int LocalWorldSize() { return RanksPerNode(RankContext::For("ranktest::LocalWorldSize()").spec()); }

int NodeRank() {
  return RankContext::For("ranktest::NodeRank()").assignment().rank / LocalWorldSize();
}

std::filesystem::path SharedDir() {
  return RankContext::For("ranktest::SharedDir()").assignment().shared_dir;
}

void Barrier(detail::Here here) {
  internal::CallLog& calls = RankContext::For("ranktest::Barrier()").calls();
  internal::Call call;
  call.kind = internal::CallKind::kHarnessBarrier;
  call.site = calls.SiteAt(here.file, here.line);
  calls.Serve(std::move(call));
}

}  // namespace ranktest
