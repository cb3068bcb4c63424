#include "harness/libraries/torch/device/raw_member.h"

#include <array>
#include <cstring>

#include "harness/libraries/torch/c10d/torch_runtime.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/tensor_watch.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

at::ScalarType ScalarTypeOf(ncclDataType_t type) {
  constexpr std::array<at::ScalarType, ncclNumTypes> kTypes{
      at::kChar, at::kByte,  at::kInt,    at::kUInt32,   at::kLong,          at::kUInt64,
      at::kHalf, at::kFloat, at::kDouble, at::kBFloat16, at::kFloat8_e4m3fn, at::kFloat8_e5m2};
  return kTypes.at(type);
}

at::Tensor AsTensor(const RawBuffer& buffer, at::ScalarType type) {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      BorrowedStorage(buffer.data, buffer.bytes, buffer.owner),
      c10::DispatchKeySet(c10::DispatchKey::CPU), c10::scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(
      {static_cast<std::int64_t>(buffer.bytes / c10::elementSize(type))});
  return tensor;
}

c10d::ReduceOp ReduceOpOf(const RawCall& call) {
  using Op = c10d::ReduceOp;
  constexpr std::array<Op::RedOpType, ncclNumOps> kOps{Op::SUM, Op::PRODUCT, Op::MAX, Op::MIN,
                                                       Op::AVG};
  if (call.factor.empty()) return kOps.at(call.op);
  // Unsigned words are multiplied as signed ones.
  const bool is_word = call.type == ncclUint32 || call.type == ncclUint64;
  const at::Tensor factor = at::empty(
      {1}, ScalarTypeOf(is_word ? static_cast<ncclDataType_t>(call.type - 1) : call.type));
  std::memcpy(factor.data_ptr(), call.factor.data(), call.factor.size());
  Op op;
  op.op_ = Op::PREMUL_SUM;
  op.supplement_ = c10::make_intrusive<c10d::NCCLPreMulSumSupplement>(factor);
  return op;
}

Request RequestFor(const RawCall& call, int size) {
  const at::ScalarType type = ScalarTypeOf(call.type);
  Request request;
  request.kind = call.kind;
  request.reduce_op = ReduceOpOf(call);
  request.peer = call.peer;
  request.on_emulated_gpu = true;
  request.site = call.site;
  request.stream = call.stream;
  const RawBuffer& in = call.input;
  const RawBuffer& out = call.output;
  if (IsInPlace(call.kind)) {
    if (in.bytes > 0 && out.bytes > 0 && in.data != out.data)
      std::memmove(out.data, in.data, in.bytes);
    request.inputs = {AsTensor(out.bytes > 0 ? out : in, type)};
    return request;
  }
  if (in.bytes > 0) request.inputs = {AsTensor(in, type)};
  if (out.bytes > 0) request.outputs = {AsTensor(out, type)};
  Tensors& whole = call.kind == CallKind::kGather ? request.outputs : request.inputs;
  if ((call.kind == CallKind::kGather || call.kind == CallKind::kScatter) && !whole.empty()) {
    const BackendAtWork unwatched;
    whole = whole.front().chunk(size);
    request.list_sizes = {whole.size()};
  }
  return request;
}

}  // namespace

std::size_t SizeOf(ncclDataType_t type) { return c10::elementSize(ScalarTypeOf(type)); }
std::string NameOf(ncclDataType_t type) { return DtypeName(ScalarTypeOf(type)); }

struct RawMember::Backend {
  BackendPointer recording;
  std::mutex issuing;
};

RawMember::RawMember(const std::string& key, const std::vector<int>& ranks, int member)
    : backend_(std::make_shared<Backend>()) {
  const int group = ThisRank().calls().JoinGroup(key, ranks, Transport::kGloo, member);
  backend_->recording = Groups::Connect({group, ranks}, member);
}

RawMember::Issued RawMember::Issue(const std::vector<RawCall>& calls, int nccl_group) const {
  c10d::Backend& backend = *backend_->recording;
  const std::scoped_lock lock(backend_->issuing);
  WorkPointer work;
  if (calls.size() > 1) backend.startCoalescing();
  try {
    for (const RawCall& call : calls) {
      Request request = RequestFor(call, backend.getSize());
      request.nccl_group = nccl_group;
      work = Forward(backend, std::move(request));
    }
  } catch (const std::exception&) {
    // Gloo refuses a transfer at once if the connection is gone.
    if (const WorkPointer begun = calls.size() > 1 ? backend.endCoalescing() : WorkPointer()) {
      AbortCalls(backend);
      begun->wait();
    }
    throw;
  }
  if (calls.size() > 1) work = backend.endCoalescing();
  return {[work] { return work->isCompleted(); }, [work] { work->wait(); }};
}

void RawMember::Abort() const { AbortCalls(*backend_->recording); }

}  // namespace ranktest::internal
