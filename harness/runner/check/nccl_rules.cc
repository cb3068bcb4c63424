#include "harness/runner/check/nccl_rules.h"

#include <algorithm>
#include <array>

namespace ranktest::internal {
namespace {

using enum CallKind;

template <typename Predicate>
bool AnyTensor(const Call& call, Predicate holds) {
  return std::ranges::any_of(call.inputs, holds) || std::ranges::any_of(call.outputs, holds);
}

bool IsOneOf(CallKind kind, std::initializer_list<CallKind> kinds) {
  return std::ranges::find(kinds, kind) != kinds.end();
}

bool HasSeveralTensors(const Call& call, int /*rank*/) {
  if (IsOneOf(call.kind, {kReduceScatter, kScatter})) return call.outputs.size() > 1;
  return IsOneOf(call.kind, {kAllreduce, kBroadcast, kReduce, kAllgather, kGather}) &&
         call.inputs.size() > 1;
}

bool HasUnknownDtype(const Call& call, int /*rank*/) {
  return AnyTensor(call, [](const TensorInfo& t) { return NcclLacksDtype(t.dtype); });
}

bool HasComplex(const Call& call, int /*rank*/) {
  return !IsOneOf(call.kind, {kAllreduce, kReduce, kBroadcast}) &&
         AnyTensor(call, [](const TensorInfo& t) { return t.dtype.starts_with("complex"); });
}

bool HasOddLayout(const Call& call, int /*rank*/) {
  const auto has_gaps = [](const TensorInfo& t) { return t.layout.starts_with(kStridedLayout); };
  const auto odd = [&](const TensorInfo& t) {
    return has_gaps(t) || t.layout.starts_with(kPermutedLayout);
  };
  const bool nccl2 = HasNccl2(call.torch_version);
  if (call.kind == kAllgather || call.kind == kReduceScatter) {
    const std::vector<TensorInfo>& list = call.kind == kAllgather ? call.outputs : call.inputs;
    // libtorch copies a list whose tensors have one shape, and takes any other as it lies.
    const bool is_copied =
        (!nccl2 || call.kind != kAllgather) &&
        std::ranges::adjacent_find(list, std::not_equal_to(), &TensorInfo::shape) == list.end();
    if (is_copied)
      return std::ranges::any_of(call.kind == kAllgather ? call.inputs : call.outputs, odd);
  }
  if (nccl2 && IsPointToPoint(call.kind)) return AnyTensor(call, odd);
  if (IsOneOf(call.kind, {kAllreduceCoalesced, kSend, kRecv, kScatter}))
    return AnyTensor(call, has_gaps);
  return AnyTensor(call, odd);
}

bool HasOtherFactor(const Call& call, int /*rank*/) {
  return !call.factor_dtype.empty() && AnyTensor(call, [&](const TensorInfo& t) {
    return t.dtype != call.factor_dtype && !t.dtype.starts_with("complex");
  });
}

bool PremultipliesBfloat16(const Call& call, int /*rank*/) {
  return call.torch_version < 214 && call.reduce_op == "PREMUL_SUM" &&
         AnyTensor(call, [](const TensorInfo& t) { return t.dtype == "bfloat16"; });
}

// "libtorch" is its class ProcessGroupNCCL. The 2.14.1 headers were read as released, and the
// bodies in a fork whose declarations match them.
constexpr auto kRules = std::to_array<NcclRule>({
    {"missing-call",
     "NCCL has no recvAnysource, allreduce_sparse or monitoredBarrier, and before libtorch 2.16 no "
     "allgather_coalesced.",
     "Use recv from a known rank, all_gather_single_coalesced, a dense allreduce or barrier.",
     "libtorch 2.14: each of these methods throws",
     [](const Call& c, int) {
       return IsOneOf(c.kind, {kRecvAnysource, kAllreduceSparse, kMonitoredBarrier}) ||
              (c.kind == kAllgatherCoalesced && !HasNccl2(c.torch_version));
     }},
    {"sparse", "NCCL takes no sparse tensors.", "Pass tensor.to_dense().",
     "libtorch 2.14: check_gpu_single_tensor",
     [](const Call& c, int) {
       return AnyTensor(c, [](const TensorInfo& t) { return t.layout == kSparseLayout; });
     }},
    {"several-tensors", "NCCL takes one tensor per call.",
     "Make a call for each, or use the _coalesced form.",
     "libtorch 2.14: the first check of each collective", HasSeveralTensors},
    {"bitwise", "NCCL has no BAND, BOR or BXOR.",
     "Use MIN and MAX on flags of 0 and 1, or allgather and reduce locally.",
     "libtorch 2.14: getNcclReduceOp",
     [](const Call& c, int) {
       return c.reduce_op == "BAND" || c.reduce_op == "BOR" || c.reduce_op == "BXOR";
     }},
    {"dtype", "NCCL has no int16, uint16, uint32, uint64, float8_e8m0fnu or float4.",
     "Convert to int32 or int64, or pass tensor.view(at::kByte) if the call only moves data.",
     "libtorch 2.14.1: ncclDataType in NCCLUtils.hpp", HasUnknownDtype},
    {"complex", "NCCL takes complex tensors only in allreduce, reduce and broadcast.",
     "Pass at::view_as_real(tensor).",
     "libtorch 2.14: ncclDataType, and the methods that call view_as_real", HasComplex},
    {"layout", "NCCL needs a contiguous or channels_last tensor here.", "Pass tensor.contiguous().",
     "libtorch 2.14: check_gpu_single_tensor", HasOddLayout},
    {"premul-bfloat16",
     "Before libtorch 2.14, NCCL gets a wrong factor for PREMUL_SUM of bfloat16.",
     "Multiply first and use SUM.", "libtorch 2.13: unpackPreMulSum, and pytorch 190745",
     PremultipliesBfloat16},
    {"premul-factor", "On NCCL, the factor of PREMUL_SUM must have the dtype of the tensors.",
     "Pass factor.to(tensor.dtype()), or a plain number.", "libtorch 2.14: unpackPreMulSum",
     HasOtherFactor},
    {"batched-list",
     "On NCCL, an allgather into a list does not work within a batch: the list is filled before "
     "the batch runs.",
     "Use all_gather_single, or make the call outside the batch.",
     "libtorch 2.14: allgather copies its outputs at once",
     [](const Call& c, int) {
       return c.kind == kAllgather && c.batch != 0 && !HasNccl2(c.torch_version);
     }},
    {"is-success", "On NCCL, isSuccess() of its Work throws.",
     "Use exception(), or let wait() throw.", "libtorch 2.14: WorkNCCL::isSuccess", nullptr},
    {"source-rank", "On NCCL, sourceRank() of its Work throws.",
     "Remember the rank that was given to recv.", "libtorch 2.14: WorkNCCL keeps Work::sourceRank",
     nullptr},
    {"in-place",
     "NCCL lets a call's input and output overlap only where the smaller is the rank's own part of "
     "the larger, and never in all_to_all_single.",
     "Pass whole.chunk(size)[rank], or a tensor of its own.",
     "NCCL 2: the guide, on in-place operations", [](const Call& c, int) { return c.misplaced; }},
    {"self", "On NCCL a rank can send to itself only within a batch.",
     "Put the send and the recv between startCoalescing() and endCoalescing().",
     "NCCL 2: ncclInvalidUsage for a lone send to self",
     [](const Call& c, int rank) {
       return IsPointToPoint(c.kind) && c.peer == rank && c.batch == 0;
     }},
    {"tags", "NCCL ignores tags: between two ranks, the nth send goes to the nth recv.",
     "Post the receives in the order of the sends.", "libtorch 2.14: send and recv drop the tag",
     nullptr},
    {"crossing",
     "On NCCL, sends and receives between two ranks run one after the other, so the two wait for "
     "each other.",
     "Put them between startCoalescing() and endCoalescing(), or let one rank receive first.",
     "libtorch 2.14: pointToPoint uses one stream per pair", nullptr},
    {"first-contact",
     "On NCCL, the first send or recv between two ranks blocks until the peer posts its own, and "
     "these form a cycle.",
     "Put them between startCoalescing() and endCoalescing(), or let every other rank receive "
     "first.",
     "libtorch 2.14: pointToPoint calls initNCCLComm for a new pair", nullptr},
    {"early-contact",
     "On NCCL, the first send or recv between two ranks blocks until the peer posts its own, and "
     "the "
     "peer is held up before that, in a barrier or in the group's first collective.",
     "Post both on the same side of that collective.",
     "libtorch 2.14: pointToPoint calls initNCCLComm for a new pair", nullptr},
    {"batch-order",
     "On NCCL, batches and collectives share one stream, and these two ranks order them "
     "differently.",
     "Post both batches on the same side of the collective.",
     "libtorch 2.14: pointToPoint uses the group's stream in a batch", nullptr},
    {"half-batched", "On NCCL, a send or recv within a batch cannot meet one outside a batch.",
     "Batch both, or neither.", "libtorch 2.14: pointToPoint gives the two different communicators",
     nullptr},
});

}  // namespace

std::span<const NcclRule> NcclRules() { return kRules; }

const NcclRule& NcclRuleNamed(std::string_view name) {
  return *std::ranges::find(kRules, name, &NcclRule::name);
}

}  // namespace ranktest::internal
