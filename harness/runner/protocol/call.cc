#include "harness/runner/protocol/call.h"

#include <algorithm>
#include <array>
#include <map>

namespace ranktest::internal {

std::string_view CallName(CallKind kind) {
  constexpr auto kNames = std::to_array<std::string_view>({"allreduce",
                                                           "allreduce_coalesced",
                                                           "allreduce_sparse",
                                                           "broadcast",
                                                           "reduce",
                                                           "allgather",
                                                           "allgather_coalesced",
                                                           "all_gather_single",
                                                           "all_gather_single_coalesced",
                                                           "gather",
                                                           "gather_single",
                                                           "scatter",
                                                           "reduce_scatter",
                                                           "reduce_scatter_single",
                                                           "reduce_scatter_single_coalesced",
                                                           "alltoall",
                                                           "all_to_all_single",
                                                           "barrier",
                                                           "monitoredBarrier",
                                                           "send",
                                                           "recv",
                                                           "recvAnysource",
                                                           "Barrier()",
                                                           "NewGroup",
                                                           "Watch()",
                                                           "ncclCommDestroy",
                                                           "ProcessGroupNCCL",
                                                           "eagerConnectSingleDevice",
                                                           "ncclCommInitRank",
                                                           "ncclCommSplit",
                                                           "ncclCommShrink",
                                                           "ncclCommWindowRegister"});
  static_assert(kNames.size() == static_cast<std::size_t>(CallKind::kLast) + 1);
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string_view CallName(const Call& call) {
  if (IsMpi(call)) return call.mpi_name;
  using enum CallKind;
  static const auto& of_nccl =
      *new std::map<CallKind, std::string_view>{{kAllreduce, "ncclAllReduce"},
                                                {kBroadcast, "ncclBroadcast"},
                                                {kReduce, "ncclReduce"},
                                                {kAllgatherSingle, "ncclAllGather"},
                                                {kGather, "ncclGather"},
                                                {kScatter, "ncclScatter"},
                                                {kReduceScatterSingle, "ncclReduceScatter"},
                                                {kAlltoallSingle, "ncclAlltoAll"},
                                                {kSend, "ncclSend"},
                                                {kRecv, "ncclRecv"}};
  const auto found = of_nccl.find(call.kind);
  return call.group_call != 0 && found != of_nccl.end() ? found->second : CallName(call.kind);
}

bool IsPointToPoint(CallKind kind) {
  return kind == CallKind::kSend || kind == CallKind::kRecv || kind == CallKind::kRecvAnysource;
}

bool IsServedBySupervisor(CallKind kind) { return kind >= CallKind::kHarnessBarrier; }

bool IsMeeting(CallKind kind) { return kind >= CallKind::kProcessGroupNccl; }

bool IsReduceScatter(CallKind kind) {
  return kind >= CallKind::kReduceScatter && kind <= CallKind::kReduceScatterSingleCoalesced;
}

bool IsGather(CallKind kind) {
  return kind >= CallKind::kAllgather && kind <= CallKind::kGatherSingle;
}

bool IsReduction(CallKind kind) {
  return (kind <= CallKind::kReduce && kind != CallKind::kBroadcast) || IsReduceScatter(kind);
}

bool IsInPlace(CallKind kind) { return kind <= CallKind::kReduce || IsPointToPoint(kind); }

bool NcclLacksDtype(std::string_view dtype) {
  constexpr auto kLacking = std::to_array<std::string_view>(
      {"int16", "uint16", "uint32", "uint64", "float8_e8m0fnu", "float4_e2m1fn_x2"});
  return std::ranges::find(kLacking, dtype) != kLacking.end();
}

std::int64_t ElementCount(const std::vector<std::int64_t>& shape) {
  std::uint64_t count = 1;
  for (const std::int64_t size : shape) count *= static_cast<std::uint64_t>(size);
  return static_cast<std::int64_t>(count);
}

}  // namespace ranktest::internal
