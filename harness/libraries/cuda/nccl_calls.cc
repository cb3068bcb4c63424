// NCCL's collectives, sends and receives: their arguments, and which buffers each member has.

#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/nccl_group.h"
#include "harness/libraries/cuda/streams.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

struct Arguments {
  const char* name;
  CallKind kind;
  const void* input;
  const void* output;
  std::size_t count;
  ncclDataType_t type;
  ncclComm_t comm;
  cudaStream_t stream;
  std::optional<int> peer{};
  ncclRedOp_t op = ncclSum;
};

void RequireType(ncclDataType_t type) {
  Require(static_cast<unsigned>(type) < ncclNumTypes, ncclInvalidArgument, "there is no such type");
}

// How many times `count` the member's input and its output hold.
std::pair<std::size_t, std::size_t> Multiples(CallKind kind, std::size_t size, bool is_root) {
  const std::size_t at_root = is_root ? 1 : 0;
  switch (kind) {
    case CallKind::kReduce:
      return {1, at_root};
    case CallKind::kBroadcast:
      return {at_root, 1};
    case CallKind::kReduceScatterSingle:
      return {size, 1};
    case CallKind::kAllgatherSingle:
      return {1, size};
    case CallKind::kAlltoallSingle:
      return {size, size};
    case CallKind::kGather:
      return {1, at_root * size};
    case CallKind::kScatter:
      return {at_root * size, 1};
    case CallKind::kSend:
      return {1, 0};
    case CallKind::kRecv:
      return {0, 1};
    default:
      return {1, 1};
  }
}

// In place, the smaller buffer is the member's own part of the larger.
void CheckOverlap(const NcclRequest& request, std::size_t member) {
  const auto [small, large] =
      std::minmax(request.input, request.output,
                  [](const auto& a, const auto& b) { return a.count < b.count; });
  const std::size_t element = SizeOf(request.call.type);
  const std::uintptr_t part = AddressOf(small.pointer);
  const std::uintptr_t whole = AddressOf(large.pointer);
  if (small.count == 0 || part == 0 || part >= whole + large.count * element ||
      whole >= part + small.count * element)
    return;
  // A count that is too large is the likelier mistake, and is reported later.
  if (!Locate(small.pointer, small.count * element).flaw.empty() ||
      !Locate(large.pointer, large.count * element).flaw.empty())
    return;
  const bool may_share =
      request.call.kind != CallKind::kAlltoallSingle || request.comm->size() == 1;
  if (may_share &&
      part == whole + (small.count == large.count ? 0 : member * small.count * element))
    return;
  RefuseCall({request.name, request.call.site,
              "was given a send buffer and a receive buffer that overlap, in a way that NCCL does "
              "not allow",
              may_share ? "In place, the two are the same, or the smaller is the member's own part "
                          "of the larger."
                        : "This call cannot work in place."});
}

void ChooseOp(ncclRedOp_t op, NcclRequest& request) {
  if (static_cast<unsigned>(op) < ncclNumOps) {
    request.call.op = op;
    return;
  }
  const PreMultiplier multiplier = request.comm->FindOp(op);
  Require(multiplier.type == request.call.type, ncclInvalidArgument,
          "the operator was made for another type");
  request.call.factor = multiplier.value;
  if (multiplier.value.empty()) request.factor = {multiplier.on_gpu, 1};
}

void MakeCall(const Arguments& given) {
  const auto comm = Communicator::Of(given.comm);
  const int member = comm->seat().member;
  RequireType(given.type);
  Require(!given.peer || (*given.peer >= 0 && *given.peer < comm->size()), ncclInvalidArgument,
          "the root or peer is not a member of the communicator");
  comm->RequireHealthy();
  const auto [in, out] =
      Multiples(given.kind, static_cast<std::size_t>(comm->size()), given.peer == member);
  NcclRequest request{given.name,
                      comm,
                      {given.kind, given.type},
                      {given.input, in * given.count},
                      {given.output, out * given.count}};
  ChooseOp(given.op, request);
  request.stream = StreamOf(given.stream, comm->gpu());
  request.call.peer = given.peer.value_or(-1);
  request.call.site = ThisRank().calls().SiteOfCall();
  request.call.stream = static_cast<int>(request.stream);
  if (const int gpu = TheGpus().InfoOf(request.stream).gpu; gpu != comm->gpu()) {
    RefuseCall({given.name, request.call.site,
                "was given a stream of another GPU: it belongs to GPU " + std::to_string(gpu) +
                    ", and the communicator to GPU " + std::to_string(comm->gpu()),
                "Call cudaSetDevice() before the stream is created."});
  }
  CheckOverlap(request, static_cast<std::size_t>(member));
  // NCCL drops an empty collective, and pairs an empty transfer like any other.
  if (given.count > 0 || IsPointToPoint(given.kind)) Submit(std::move(request));
}

ncclResult_t Communicate(const Arguments& given) {
  return GroupedCall(given.name, [&] { MakeCall(given); });
}

}  // namespace
}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Communicate(
      {__func__, CallKind::kAllreduce, input, output, count, type, comm, stream, {}, op});
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Communicate(
      {__func__, CallKind::kReduce, input, output, count, type, comm, stream, root, op});
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Communicate(
      {__func__, CallKind::kReduceScatterSingle, input, output, count, type, comm, stream, {}, op});
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return Communicate(
      {__func__, CallKind::kBroadcast, input, output, count, type, comm, stream, root});
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return Communicate(
      {__func__, CallKind::kBroadcast, buffer, buffer, count, type, comm, stream, root});
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Communicate(
      {__func__, CallKind::kAllgatherSingle, input, output, count, type, comm, stream});
}

ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return Communicate(
      {__func__, CallKind::kAlltoallSingle, input, output, count, type, comm, stream});
}

ncclResult_t ncclGather(const void* input, void* output, size_t count, ncclDataType_t type,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return Communicate({__func__, CallKind::kGather, input, output, count, type, comm, stream, root});
}

ncclResult_t ncclScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                         int root, ncclComm_t comm, cudaStream_t stream) {
  return Communicate(
      {__func__, CallKind::kScatter, input, output, count, type, comm, stream, root});
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return Communicate({__func__, CallKind::kSend, input, nullptr, count, type, comm, stream, peer});
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Communicate({__func__, CallKind::kRecv, nullptr, output, count, type, comm, stream, peer});
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* factor, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return NcclCall(__func__, [&] {
    ncclRedOp_t& made = Out(op, ncclInvalidArgument);
    RequireType(type);
    const bool immediate = residence == ncclScalarHostImmediate;
    Require(factor != nullptr && !(immediate && IsGpuAddress(AddressOf(factor))),
            ncclInvalidArgument, "the scalar is null, or not where the call says");
    made = Communicator::Of(comm)->AddOp(
        {type, immediate ? std::string(static_cast<char*>(factor), SizeOf(type)) : "", factor});
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return NcclCall(__func__, [&] { Communicator::Of(comm)->FindOp(op, true); });
}
