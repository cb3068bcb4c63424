// NCCL's collectives, sends and receives: their arguments, and which buffers each member has.

#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/streams.h"
#include "harness/libraries/nccl/errors.h"
#include "harness/libraries/nccl/group_call.h"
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

Exchange ExchangeOf(CallKind kind) {
  using enum CallKind;
  static const auto& exchanges =
      *new std::map<CallKind, Exchange>{{kAllreduce, Exchange::kAllReduce},
                                        {kReduce, Exchange::kReduce},
                                        {kReduceScatterSingle, Exchange::kReduceScatter},
                                        {kAllgatherSingle, Exchange::kAllGather},
                                        {kGather, Exchange::kGather},
                                        {kBroadcast, Exchange::kBroadcast},
                                        {kScatter, Exchange::kScatter},
                                        {kAlltoallSingle, Exchange::kAllToAll},
                                        {kSend, Exchange::kSend},
                                        {kRecv, Exchange::kRecv}};
  return exchanges.at(kind);
}

// Makes a call of valid numbers into a request, or refuses its memory.
class RequestMaker {
 public:
  RequestMaker(const Arguments& given, Comm& comm)
      : given_(given), comm_(comm), type_(static_cast<NumberType>(given.type)) {}

  NcclRequest Make() {
    const gpu::Stream stream = StreamOf(given_.stream, comm_.gpu());
    if (const int gpu = stream->info().gpu; gpu != comm_.gpu()) {
      RefuseCall({given_.name, site_,
                  "was given a stream of another GPU: it belongs to GPU " + std::to_string(gpu) +
                      ", and the communicator to GPU " + std::to_string(comm_.gpu()),
                  "Call cudaSetDevice() before the stream is created."});
    }
    const auto size = static_cast<std::size_t>(comm_.size());
    const auto [in, out] = Multiples(given_.kind, size, given_.peer == comm_.index());
    const Buffer input = Bind(given_.input, in * given_.count, "send buffer", false);
    const Buffer output = Bind(given_.output, out * given_.count, "receive buffer", true);
    CheckOverlap();
    if (IsGather(given_.kind) || given_.kind == CallKind::kBroadcast) gpu::SpareInputs(operands_);

    Call call = Describe(in, out);
    Transfer transfer{ExchangeOf(given_.kind), call.peer, {input}, {output}, {type_}};
    if (given_.kind == CallKind::kBroadcast && input.data == output.data) transfer.outputs.clear();
    if (given_.kind == CallKind::kAlltoallSingle) transfer.inputs = EqualParts(input, size);
    if (IsReduction(given_.kind)) call.reduce_op = ChooseOp(transfer);
    return {comm_.shared_from_this(),
            {comm_.member(),
             std::move(call),
             {std::move(transfer)},
             std::move(operands_),
             given_.name,
             ThisRank().spec().group_timeout},
            stream,
            static_cast<std::int64_t>(input.run > 0 ? input.run : output.run),
            given_.stream == cudaStreamPerThread};
  }

 private:
  Buffer Bind(const void* pointer, std::size_t count, const std::string& role, bool write) {
    if (count == 0) return {};
    if (pointer == nullptr) throw NcclError(ncclInvalidArgument, "the " + role + " is null");
    const std::size_t bytes = std::min(count, SIZE_MAX / SizeOf(type_)) * SizeOf(type_);
    Located found = LocateFor(comm_.gpu(), pointer, bytes, false);
    if (!found.flaw.empty()) {
      const GpuMisused misused{
          given_.name,
          site_,
          "was given, as its " + role + ", " + found.flaw,
          found.overruns
              ? "NCCL counts elements, not bytes, and where a buffer has a part for each member, "
                "those of one part."
              : "NCCL takes live memory of the communicator's GPU, and pinned or managed memory.",
          found.origin,
          found.origin_site};
      // Within the padding it does no harm on a GPU, so a program whose misuse is suppressed goes
      // on.
      found = LocateFor(comm_.gpu(), pointer, 0, false);
      if (!found.allocation || bytes > found.allocation->padded_end() - found.address)
        RefuseCall(misused);
      ReportGpuMisuse(misused);
    }
    operands_.push_back({found.allocation,
                         {ByteRegion::Between(found.address, std::min(found.address + bytes,
                                                                      found.allocation->end())),
                          write},
                         NameOf(type_),
                         {static_cast<std::int64_t>(count)}});
    return {found.Reach(bytes), bytes};
  }

  // In place, the smaller buffer is the member's own part of the larger.
  void CheckOverlap() const {
    if (operands_.size() < 2) return;
    const auto length = [](const ByteRegion& region) { return region.end() - region.begin(); };
    const auto [part, whole] =
        std::ranges::minmax(operands_[0].use.region, operands_[1].use.region, {}, length);
    const bool may_share = given_.kind != CallKind::kAlltoallSingle || comm_.size() == 1;
    const std::size_t offset =
        length(part) == length(whole) ? 0 : static_cast<std::size_t>(comm_.index()) * length(part);
    if (!part.Overlaps(whole) || (may_share && part.begin() == whole.begin() + offset)) return;
    // NCCL does not notice, so a program whose misuse is suppressed goes on.
    ReportGpuMisuse(
        {given_.name, site_,
         "was given a send buffer and a receive buffer that overlap, in a way that NCCL does "
         "not allow",
         may_share ? "In place, the two are the same, or the smaller is the member's own part "
                     "of the larger."
                   : "This call cannot work in place."});
  }

  // As the same call of c10d would look. The buffers hold `in` and `out` times the count.
  Call Describe(std::size_t in, std::size_t out) const {
    const auto tensors = [this](std::size_t multiple) {
      const bool is_list = given_.kind == CallKind::kGather || given_.kind == CallKind::kScatter;
      const auto count = static_cast<std::int64_t>(given_.count * (is_list ? 1 : multiple));
      return std::vector(is_list ? multiple : 1,
                         TensorInfo{std::string(NameOf(type_)), {count}, ""});
    };
    Call call;
    call.kind = given_.kind;
    call.peer = given_.peer.value_or(-1);
    call.site = site_;
    call.gpu = comm_.gpu();
    call.inputs = tensors(IsInPlace(call.kind) ? 1 : in);
    if (!IsInPlace(call.kind)) call.outputs = tensors(out);
    return call;
  }

  // Returns c10d's name for it.
  std::string ChooseOp(Transfer& transfer) {
    constexpr std::array kNames{"SUM", "PRODUCT", "MAX", "MIN", "AVG"};
    if (static_cast<unsigned>(given_.op) < ncclNumOps) {
      transfer.reduction.op = static_cast<Operator>(given_.op);
      return kNames.at(given_.op);
    }
    const PreMultiplier multiplier = comm_.FindOp(given_.op);
    Require(multiplier.type == given_.type, ncclInvalidArgument,
            "the operator was made for another type");
    transfer.factor = multiplier.value;
    if (multiplier.value.empty())
      transfer.factor_in_memory = Bind(multiplier.on_gpu, 1, "scalar", false);
    return "PREMUL_SUM";
  }

  const Arguments& given_;
  Comm& comm_;
  const NumberType type_;
  const int site_ = ThisRank().calls().SiteOfCall();
  gpu::Operands operands_;
};

void MakeCall(const Arguments& given) {
  const auto comm = Comm::Ready(given.comm, given.name);
  RequireType(given.type);
  Require(!given.peer || (*given.peer >= 0 && *given.peer < comm->size()), ncclInvalidArgument,
          "the root or peer is not a member of the communicator");
  comm->RequireHealthy();
  NcclRequest request = RequestMaker(given, *comm).Make();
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
    Require(factor != nullptr && !(immediate && TheGpus().memory().IsGpuPointer(factor)),
            ncclInvalidArgument, "the scalar is null, or not where the call says");
    made = Comm::Of(comm)->AddOp(
        {type,
         immediate ? std::string(static_cast<char*>(factor), SizeOf(static_cast<NumberType>(type)))
                   : "",
         factor});
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return NcclCall(__func__, [&] { Comm::Of(comm)->FindOp(op, true); });
}
