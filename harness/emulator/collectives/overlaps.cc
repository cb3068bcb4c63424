#include "harness/emulator/collectives/overlaps.h"

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

// NCCL sorts the calls of a group by size and launches them as one: ncclPrepareTasks() in
// enqueue.cc.
void ReportSharedBytes(const QueuedCall& earlier, const QueuedCall& later) {
  const bool is_raw = later.call.group_call != 0;
  ReportGpuMisuse({std::string(later.op), later.call.site,
                   "shares bytes with an earlier " + std::string(earlier.op) +
                       (is_raw ? " of its group call" : " of its batch") +
                       ", and one of the two writes them",
                   is_raw ? "All calls up to ncclGroupEnd() run side by side, whatever lies "
                            "between them. End the group call "
                            "before the second, or give it a buffer of its own."
                          : "All calls up to endCoalescing() run side by side. End the batch "
                            "before the second, or give "
                            "it a tensor of its own.",
                   "That was made", earlier.call.site});
}

}  // namespace

void ReportOverlaps(const std::vector<QueuedCall>& calls) {
  std::map<const Member*, FootprintIndex> by_member;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const Call& call = calls[i].call;
    Footprint own;
    for (const gpu::Operand& operand : calls[i].operands)
      (operand.use.write ? own.written : own.read).push_back(operand.use.region);
    if (OverlapEachOther(own.written)) ThisRank().calls().Report({Misuse::kOutputsOverlap, call});
    if (calls.size() == 1) continue;
    const auto is_to_self = [&](const Call& one) {
      return IsPointToPoint(one.kind) && one.peer == calls[i].member->index();
    };
    FootprintIndex& earlier = by_member[calls[i].member.get()];
    earlier.AnyConflict(own, [&](std::uint64_t other, const ByteRegion& /*used*/) {
      if (is_to_self(call) && is_to_self(calls[other].call)) return false;
      ReportSharedBytes(calls[other], calls[i]);
      return true;
    });
    earlier.Insert(i, own);
  }
}

}  // namespace ranktest::internal
