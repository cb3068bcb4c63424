#include "harness/libraries/torch/device/transfers.h"

#include <map>

#include <torch/csrc/distributed/c10d/Utils.hpp>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/device/memory.h"

namespace ranktest::internal {
namespace {

using ReduceOp = c10d::ReduceOp;

NumberType NumberTypeOf(at::ScalarType type) {
  using enum NumberType;
  static const auto& types =
      *new std::map<at::ScalarType, NumberType>{{at::kChar, kInt8},
                                                {at::kByte, kUint8},
                                                {at::kBool, kUint8},
                                                {at::kShort, kInt16},
                                                {at::kUInt16, kUint16},
                                                {at::kInt, kInt32},
                                                {at::kUInt32, kUint32},
                                                {at::kLong, kInt64},
                                                {at::kUInt64, kUint64},
                                                {at::kHalf, kFloat16},
                                                {at::kFloat, kFloat32},
                                                {at::kDouble, kFloat64},
                                                {at::kBFloat16, kBfloat16},
                                                {at::kFloat8_e4m3fn, kFloat8E4m3},
                                                {at::kFloat8_e5m2, kFloat8E5m2}};
  const auto found = types.find(c10::toRealValueType(type));
  TORCH_CHECK_TYPE(found != types.end(), "NCCL cannot reduce tensors of ", DtypeName(type));
  return found->second;
}

Reduction ReductionOf(at::ScalarType type, ReduceOp::RedOpType op) {
  using enum Operator;
  // In the order of c10d's.
  constexpr std::array kOperators{kSum, kAverage, kProduct, kMin, kMax, kAnd, kOr, kXor, kSum};
  TORCH_CHECK_VALUE(op < kOperators.size(), "Unhandled ReduceOp");
  Reduction reduction{NumberTypeOf(type), kOperators.at(op)};
  const bool adds = reduction.op == kSum || reduction.op == kAverage;
  TORCH_CHECK_TYPE(type != at::kBool || op != ReduceOp::AVG,
                   "Cannot use ReduceOp.AVG with boolean inputs");
  TORCH_CHECK(adds || !c10::isComplexType(type), "Complex tensors can only be summed or averaged");
  TORCH_CHECK_VALUE(reduction.op < kAnd || IsWhole(reduction.type),
                    "Cannot use a bitwise ReduceOp with ", DtypeName(type));
  TORCH_CHECK_TYPE(op != ReduceOp::PREMUL_SUM || !IsWhole(reduction.type),
                   "PREMUL_SUM needs a floating-point type");
  // A sum of bytes would wrap around.
  if (type == at::kBool && adds) reduction.op = kMax;
  return reduction;
}

class TransferMaker {
 public:
  TransferMaker(const Request& request, QueuedCall& queued)
      : request_(request),
        in_(request.inputs),
        out_(request.outputs),
        queued_(queued),
        own_(static_cast<std::size_t>(queued.member->index())),
        size_(static_cast<std::size_t>(queued.member->size())) {}

  void Make() {
    using enum CallKind;
    CheckPeer(request_, static_cast<int>(size_));
    switch (request_.kind) {
      case kAllreduce:
        return InPlace(Exchange::kAllReduce, One(in_));
      case kAllreduceCoalesced:
        TORCH_CHECK_VALUE(!in_.empty(), "Tensor list must be nonempty");
        for (const at::Tensor& tensor : in_) InPlace(Exchange::kAllReduce, tensor);
        return;
      case kBroadcast:
        return InPlace(Exchange::kBroadcast, One(in_));
      case kReduce:
        return InPlace(Exchange::kReduce, One(in_));
      case kSend:
      case kRecv:
        return InPlace(request_.kind == kSend ? Exchange::kSend : Exchange::kRecv, One(in_));
      case kAllgather:
        return WithList(Exchange::kAllGather, One(in_), out_, true);
      case kGather:
        return WithList(Exchange::kGather, One(in_), out_, is_root());
      case kScatter:
        return WithList(Exchange::kScatter, One(out_), in_, is_root());
      case kReduceScatter:
        return WithList(Exchange::kReduceScatter, One(out_), in_, true);
      case kAllgatherSingle:
      case kAllgatherSingleCoalesced:
        return WithWholes(Exchange::kAllGather, in_, out_);
      case kGatherSingle:
        return is_root() ? WithWholes(Exchange::kGather, in_, out_)
                         : Add(Exchange::kGather, Buffers(in_, false), {});
      case kReduceScatterSingle:
      case kReduceScatterSingleCoalesced:
        return WithWholes(Exchange::kReduceScatter, out_, in_);
      case kAlltoall:
        TORCH_CHECK_VALUE(in_.size() == size_ && out_.size() == size_,
                          "alltoall needs a tensor for each rank in each list");
        Add(Exchange::kAllToAll, Buffers(in_, false), Buffers(out_, true));
        return;
      case kAlltoallSingle:
        return Add(Exchange::kAllToAll, Split(in_[0], request_.input_splits, false),
                   Split(out_[0], request_.output_splits, true));
      case kBarrier:
        return Add(Exchange::kAllGather, {}, {});
      default:
        TORCH_CHECK_NOT_IMPLEMENTED(kNccl2 && request_.kind == kAllgatherCoalesced,
                                    "ProcessGroupNCCL does not support ", CallName(request_.kind));
        Add(Exchange::kAllGather, Buffers(in_, false), Buffers(out_, true));
    }
  }

 private:
  bool is_root() const { return std::cmp_equal(request_.peer, own_); }

  static const at::Tensor& One(const Tensors& tensors) {
    TORCH_CHECK(tensors.size() == 1, "NCCL takes one tensor in each call, and was given ",
                tensors.size());
    return tensors[0];
  }

  // NCCL sees a dense tensor as the run of its memory. libtorch copies those of a list.
  Buffer BufferOf(const at::Tensor& tensor, bool write, bool by_index) {
    const std::size_t known = queued_.operands.size();
    AddOperand(queued_.operands, tensor, write);
    if (tensor.numel() == 0) return {};
    TORCH_CHECK(queued_.operands.size() > known && queued_.operands.back().use.region.end() <=
                                                       queued_.operands.back().allocation->end(),
                "CUDA error: an illegal memory access was encountered. A tensor's memory is freed "
                "or too short.");
    Buffer buffer{Reach(queued_.operands.back()), tensor.nbytes()};
    if (by_index ? tensor.is_contiguous() : tensor.is_non_overlapping_and_dense()) return buffer;
    buffer.run = tensor.itemsize();
    for (int dim = 0; dim < tensor.dim(); ++dim)
      buffer.repeats.emplace_back(tensor.size(dim), tensor.stride(dim) * tensor.element_size());
    return buffer;
  }

  std::vector<Buffer> Buffers(const Tensors& tensors, bool write, bool by_index = true) {
    std::vector<Buffer> buffers;
    for (const at::Tensor& tensor : tensors) buffers.push_back(BufferOf(tensor, write, by_index));
    return buffers;
  }

  void Add(Exchange exchange, std::vector<Buffer> inputs, std::vector<Buffer> outputs) {
    queued_.transfers.push_back(
        {exchange, static_cast<int>(request_.peer), std::move(inputs), std::move(outputs)});
  }

  void SetReduction(at::ScalarType type) {
    Transfer& transfer = queued_.transfers.back();
    if (!Reduces(transfer.pattern)) return;
    transfer.reduction = ReductionOf(type, request_.reduce_op.op_);
    if (request_.reduce_op.op_ != ReduceOp::PREMUL_SUM) return;
    const at::Tensor factor = PremulTensor(request_.reduce_op);
    if (factor.defined() && factor.is_cuda() && factor.numel() == 1 &&
        factor.scalar_type() == c10::toRealValueType(type)) {
      transfer.factor_in_memory = BufferOf(factor, false, false);
    } else {
      transfer.factor = transfer.reduction.Element(PremulFactor(request_.reduce_op).toDouble());
    }
  }

  void InPlace(Exchange exchange, const at::Tensor& tensor) {
    const bool writes = WritesInputs(request_, static_cast<int>(own_));
    const std::vector buffer{BufferOf(tensor, writes, false)};
    const std::vector<Buffer> none;
    Add(exchange, Reduces(exchange) || !writes ? buffer : none, writes ? buffer : none);
    SetReduction(tensor.scalar_type());
  }

  // The list has a tensor for each member, and is empty unless the caller `has_list`.
  void WithList(Exchange exchange, const at::Tensor& one, const Tensors& list, bool has_list) {
    TORCH_CHECK_VALUE(list.size() == (has_list ? size_ : 0), CallName(request_.kind),
                      " was given a list of ", list.size(), " tensors, and needs one of ",
                      has_list ? size_ : 0, " on this rank");
    for (const at::Tensor& tensor : list)
      TORCH_CHECK_TYPE(tensor.dtype() == one.dtype(), "All tensors must have the same type");
    TORCH_CHECK_VALUE(
        !has_list || list[own_].numel() == one.numel(), CallName(request_.kind),
        ": the rank's own tensor in the list has another size than the one beside the list");
    Add(exchange, Buffers(in_, false), Buffers(out_, true));
    SetReduction(one.scalar_type());
  }

  // Each whole holds one part for every member.
  void WithWholes(Exchange exchange, const Tensors& parts, const Tensors& wholes) {
    TORCH_CHECK_VALUE(parts.size() == wholes.size(), "There must be as many inputs as outputs");
    for (std::size_t i = 0; i < parts.size(); ++i) {
      TORCH_CHECK_TYPE(parts[i].dtype() == wholes[i].dtype(),
                       "The output tensor must have the same type as the input tensor");
      TORCH_CHECK_VALUE(
          std::cmp_equal(wholes[i].numel(), static_cast<std::size_t>(parts[i].numel()) * size_),
          CallName(request_.kind), ": the larger tensor has ", wholes[i].numel(),
          " elements, and must have ", size_, " times the ", parts[i].numel(), " of the smaller");
      Add(exchange, Buffers({in_[i]}, false, false), Buffers({out_[i]}, true, false));
      SetReduction(parts[i].scalar_type());
    }
  }

  std::vector<Buffer> Split(const at::Tensor& tensor, std::vector<std::int64_t> rows, bool write) {
    const auto size = static_cast<int>(size_);
    c10d::checkSplitSizes(rows, tensor, size);
    if (rows.empty()) rows.assign(size_, tensor.size(0) / size);
    Buffer next = BufferOf(tensor, write, true);
    const std::size_t row_bytes =
        tensor.numel() == 0 ? 0 : tensor.nbytes() / static_cast<std::size_t>(tensor.size(0));
    std::vector<Buffer> parts;
    for (const std::int64_t count : rows) {
      TORCH_CHECK_VALUE(count >= 0, "Split sizes must not be negative");
      (next.repeats.empty() ? next.run : next.repeats[0].first) =
          static_cast<std::size_t>(count) * (next.repeats.empty() ? row_bytes : 1);
      parts.push_back(next);
      if (next.data != nullptr)
        next.data +=
            next.repeats.empty() ? next.run : next.repeats[0].first * next.repeats[0].second;
    }
    return parts;
  }

  const Request& request_;
  const Tensors& in_;
  const Tensors& out_;
  QueuedCall& queued_;
  const std::size_t own_;
  const std::size_t size_;
};

}  // namespace

void AddTransfers(const Request& request, QueuedCall& queued) {
  TransferMaker(request, queued).Make();
  if (IsGather(request.kind)) gpu::SpareInputs(queued.operands);
}

}  // namespace ranktest::internal
