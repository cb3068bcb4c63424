#include "harness/libraries/torch/tensor_watch.h"

#include <unistd.h>

#include <string_view>

#include "harness/libraries/torch/picks.h"
#include "harness/runner/rank/context.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {
namespace {

BytesInUse::Accessor ThisThread() {
  thread_local const int id = CurrentThreadId();
  thread_local const bool is_main = id == getpid();
  return {id, is_main, IsBackendThread()};
}

void ReportOp(Misuse misuse, std::optional<Call> call, std::string_view op) {
  if (!call) return;
  CallLog& log = ThisRank().calls();
  log.Report({misuse, std::move(*call),
              std::string(op == "aten::_local_scalar_dense" ? "aten::item" : op),
              log.CallerSite()});
}

// Nothing if they cannot be told.
std::optional<std::vector<ByteRegion>> PickedRegions(const WatchedOp& op) {
  const BackendAtWork unwatched;
  const auto find =
      op.involves_gpu ? nullptr : FinderOfPicks(*op.schema, op.arguments[0], op.arguments);
  if (!find) return std::nullopt;
  std::vector<ByteRegion> regions;
  for (const auto& [begin, end] : (*find)()) regions.push_back(ByteRegion::Between(begin, end));
  return regions;
}

void CheckAgainstCalls(const WatchedOp& op) {
  BytesInUse& bytes = ThisRank().open_calls().bytes();
  for (const auto& [tensor, write, is_picked] : op.uses) {
    const std::optional<ByteRegion> region = RegionOf(*tensor);
    // Another library's op may well be one that waits for the call.
    if (!region || (!write && !op.name.starts_with("aten::"))) continue;
    const auto picked =
        is_picked && op.name.starts_with("aten::") && bytes.IsInFlight(*region, write)
            ? PickedRegions(op)
            : std::nullopt;
    const std::vector<ByteRegion> regions = picked.value_or(std::vector{*region});
    const bool some_elements = is_picked && !picked;
    if (write) {
      ReportOp(Misuse::kWrittenInFlight, bytes.Write(regions, some_elements, ThisThread()),
               op.name);
    } else {
      ReportOp(Misuse::kReadInFlight, bytes.Read(regions, some_elements, ThisThread()), op.name);
    }
  }
}

void ObserveOps(bool observe) {
  WatchOps(OpWatcher::kOfCalls, observe ? CheckAgainstCalls : nullptr);
}

}  // namespace

std::shared_ptr<Shadow> WatchTensors(const Call& call, const Request& request, int member,
                                     Carrier carrier) {
  RankContext& rank = ThisRank();
  BytesInUse& bytes = rank.open_calls().bytes();
  bytes.OnFirstAndLast(ObserveOps);
  using enum BytesInUse::Order;
  BytesInUse::Use use{
      call,
      member,
      FootprintOf(request, member),
      std::make_shared<std::pair<Tensors, Tensors>>(request.inputs, request.outputs),
      carrier == Carrier::kUnknown,
      kOfNccl};
  if (carrier == Carrier::kGloo || carrier == Carrier::kUnknown) use.order = kOfGloo;
  if (OverlapEachOther(use.footprint.written)) rank.calls().Report({Misuse::kOutputsOverlap, call});

  BytesInUse::Begun begun = bytes.Begin(std::move(use), ThisThread());
  for (Misused& misused : begun.misuses) rank.calls().Report(std::move(misused));

  // valgrind would object to the hash of an output that nothing has written yet.
  if (!begun.alone || (!call.async && call.batch == 0) || carrier > Carrier::kImitatedNccl ||
      IsWrapped(rank.assignment().surroundings, rank.assignment().rank))
    return nullptr;
  auto shadow = std::make_shared<Shadow>(request, member, carrier == Carrier::kImitatedNccl);
  if (shadow->empty()) return nullptr;
  bytes.Guard(call.number, [shadow] { return shadow->IsIntact(); });
  return shadow;
}

}  // namespace ranktest::internal
