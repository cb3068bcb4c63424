#include "harness/emulator/collectives/overlaps.h"

namespace ranktest::internal {

std::vector<Misused> FindOverlaps(const std::vector<QueuedCall>& calls) {
  std::vector<Misused> misuses;
  FootprintIndex transfers;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const Call& call = calls[i].call;
    Footprint own;
    for (const gpu::Operand& operand : calls[i].operands)
      (operand.use.write ? own.written : own.read).push_back(operand.use.region);
    if (OverlapEachOther(own.written)) misuses.push_back({Misuse::kOutputsOverlap, call});
    if (calls.size() == 1 || !IsPointToPoint(call.kind)) continue;
    const auto accuse = [&](std::uint64_t earlier, const ByteRegion& /*used*/) {
      misuses.push_back(
          {Misuse::kWrittenInFlight, calls[earlier].call, "a recv in the same batch", call.site});
      return true;
    };
    if (call.peer != calls[i].member->index()) transfers.AnyConflict(own, accuse);
    transfers.Insert(i, own);
  }
  return misuses;
}

}  // namespace ranktest::internal
