#include "harness/libraries/torch/nccl/gloo_plan.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace ranktest::internal {
namespace {

using Op = c10d::ReduceOp;

bool SuitsNccl(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == at::kStrided &&
         !NcclLacksDtype(DtypeName(tensor.scalar_type()));
}
bool IsDense(const at::Tensor& tensor) { return tensor.is_non_overlapping_and_dense(); }
bool IsFloat8(const at::Tensor& tensor) { return c10::isFloat8Type(tensor.scalar_type()); }

// NCCL sees a dense tensor as the run of its memory.
at::Tensor Flat(const at::Tensor& dense) { return dense.as_strided({dense.numel()}, {1}); }
at::Tensor Bytes(const at::Tensor& dense) { return Flat(dense).view(at::kByte); }

// The elements of a tensor with any strides, in the order of their indices.
at::Tensor BytesInOrder(const at::Tensor& tensor) { return Bytes(tensor.contiguous()); }
void CopyBytesInOrder(const at::Tensor& bytes, const at::Tensor& target) {
  if (target.numel() > 0)
    target.copy_(bytes.clone().view(target.scalar_type()).view(target.sizes()));
}

std::int64_t ByteCount(const at::Tensor& tensor) { return tensor.numel() * tensor.element_size(); }

class Planner {
 public:
  Planner(const Request& request, int rank, int size)
      : request_(request), in_(request.inputs), out_(request.outputs), rank_(rank), size_(size) {}

  std::optional<Plan> Make() {
    if (!std::ranges::all_of(in_, SuitsNccl) || !std::ranges::all_of(out_, SuitsNccl))
      return std::nullopt;
    if (!Translate()) return std::nullopt;
    if (!finishers_.empty()) {
      plan_.finish = [finishers = std::move(finishers_)] {
        for (const auto& finisher : finishers) finisher();
      };
    }
    return std::move(plan_);
  }

 private:
  bool Translate() {
    using enum CallKind;
    switch (request_.kind) {
      case kAllreduce:
        return in_.size() == 1 && NeedsOtherOp(in_[0]) && ReduceInPlace(in_);
      case kAllreduceCoalesced:
        return !in_.empty() && NeedsOtherOp(in_[0]) && ReduceInPlace(in_);
      case kReduce:
        // Gloo uses the tensors of the other ranks as scratch space.
        return in_.size() == 1 && ReduceInPlace({request_.peer == rank_ ? in_[0] : in_[0].clone()});
      case kReduceScatter:
        return ReduceScatter();
      case kReduceScatterSingle:
      case kReduceScatterSingleCoalesced:
        return ReduceScatterSingles();
      case kAllgather:
        return Allgather();
      case kAllgatherSingle:
      case kAllgatherSingleCoalesced:
        return AllgatherSingles();
      case kGatherSingle:
        return GatherSingle();
      case kAlltoall:
        return Alltoall();
      case kBroadcast:
      case kGather:
      case kScatter:
      case kAlltoallSingle:
        return MoveAsBytes();
      case kSend:
      case kRecv:
        if (in_.size() != 1 || in_[0].is_contiguous() || !IsDense(in_[0])) return false;
        AddStep(request_.kind, {Flat(in_[0])}, {});
        return true;
      default:
        return false;
    }
  }

  Request& AddStep(CallKind kind, Tensors inputs, Tensors outputs) {
    Request& step = plan_.steps.emplace_back(request_);
    if (kind != step.kind) step.list_sizes.clear();
    step.kind = kind;
    step.inputs = std::move(inputs);
    step.outputs = std::move(outputs);
    return step;
  }

  bool NeedsOtherOp(const at::Tensor& tensor) const {
    const Op::RedOpType op = request_.reduce_op.op_;
    if (tensor.scalar_type() == at::kBool) return op == Op::SUM;
    if (IsFloat8(tensor)) return false;
    return op == Op::AVG ||
           (op == Op::PREMUL_SUM && (tensor.is_floating_point() || tensor.is_complex()));
  }

  // Scales `buffer` before or after, and returns the op that Gloo is to apply to it.
  Op Prepare(const at::Tensor& buffer) {
    if (!NeedsOtherOp(buffer)) return request_.reduce_op;
    if (buffer.scalar_type() == at::kBool) return Op::MAX;
    const bool average = request_.reduce_op.op_ == Op::AVG;
    if (average && at::isIntegralType(buffer.scalar_type(), false)) {
      finishers_.emplace_back(
          [buffer, size = size_] { buffer.copy_(buffer.to(at::kLong).div(size, "trunc")); });
    } else {
      // NCCL rounds the factor to the tensor's dtype.
      const at::Scalar factor =
          average ? at::Scalar(1.0 / size_) : PremulFactor(request_.reduce_op);
      buffer.mul_(at::scalar_tensor(factor, c10::toRealValueType(buffer.scalar_type())));
    }
    return Op::SUM;
  }

  bool ReduceInPlace(const Tensors& buffers) {
    Op op;
    for (const at::Tensor& buffer : buffers) op = Prepare(buffer);
    AddStep(request_.kind, buffers, {}).reduce_op = op;
    return true;
  }

  // Gloo does the same, but copies the result only within wait(), and has no future for it.
  void AllreduceAndKeep(const at::Tensor& buffer, std::int64_t start, const at::Tensor& output) {
    const Op op = Prepare(buffer);
    AddStep(CallKind::kAllreduce, {buffer}, {}).reduce_op = op;
    finishers_.emplace_back(
        [=] { output.copy_(buffer.narrow(0, start, output.numel()).view(output.sizes())); });
  }

  // One tensor on one side, and on the other one list with this rank's of the same size.
  bool FitsList(const Tensors& one, const Tensors& list) const {
    if (one.size() != 1 || request_.list_sizes.size() != 1 ||
        std::cmp_not_equal(list.size(), size_))
      return false;
    const auto same_dtype = [&](const at::Tensor& t) {
      return t.scalar_type() == one[0].scalar_type();
    };
    return std::ranges::all_of(list, same_dtype) &&
           list[static_cast<std::size_t>(rank_)].numel() == one[0].numel();
  }

  // Each whole holds one part for every rank.
  bool FitsWholes(const Tensors& parts, const Tensors& wholes) const {
    return !parts.empty() &&
           std::ranges::equal(parts, wholes, [&](const at::Tensor& part, const at::Tensor& whole) {
             return IsDense(part) && IsDense(whole) && part.scalar_type() == whole.scalar_type() &&
                    part.numel() * size_ == whole.numel();
           });
  }

  Tensors Shares(const at::Tensor& whole) const {
    return Bytes(whole).view({size_, ByteCount(whole) / size_}).unbind();
  }

  bool ReduceScatter() {
    if (!FitsList(out_, in_)) return false;
    Tensors flat;
    std::int64_t start = 0;
    for (const at::Tensor& input : in_) {
      if (std::cmp_less(flat.size(), rank_)) start += input.numel();
      flat.push_back(input.reshape(-1));
    }
    AllreduceAndKeep(at::cat(flat), start, out_[0]);
    return true;
  }

  bool ReduceScatterSingles() {
    if (!FitsWholes(out_, in_)) return false;
    for (std::size_t i = 0; i < in_.size(); ++i) {
      AllreduceAndKeep(Flat(in_[i]).clone(), rank_ * out_[i].numel(), Flat(out_[i]));
    }
    return true;
  }

  bool Allgather() {
    if (!FitsList(in_, out_)) return false;
    const auto same_shape = [&](const at::Tensor& t) { return t.sizes() == in_[0].sizes(); };
    if (std::ranges::all_of(out_, same_shape) && !IsFloat8(in_[0])) return false;
    const std::int64_t longest = ByteCount(std::ranges::max(out_, {}, ByteCount));
    const at::Tensor mine = at::zeros({longest}, at::kByte);
    mine.narrow(0, 0, ByteCount(in_[0])).copy_(BytesInOrder(in_[0]));
    const Tensors padded = at::empty({size_, longest}, at::kByte).unbind();
    AddStep(CallKind::kAllgather, {mine}, padded);
    finishers_.emplace_back([padded, outputs = out_] {
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        CopyBytesInOrder(padded[i].narrow(0, 0, ByteCount(outputs[i])), outputs[i]);
      }
    });
    return true;
  }

  bool AllgatherSingles() {
    if (!FitsWholes(in_, out_)) return false;
    for (std::size_t i = 0; i < in_.size(); ++i) {
      AddStep(CallKind::kAllgather, {Bytes(in_[i])}, Shares(out_[i])).list_sizes = {
          static_cast<std::size_t>(size_)};
    }
    return true;
  }

  bool GatherSingle() {
    const bool root = request_.peer == rank_;
    if (root ? !FitsWholes(in_, out_) : !IsDense(in_[0])) return false;
    Request& step = AddStep(CallKind::kGather, {Bytes(in_[0])}, root ? Shares(out_[0]) : Tensors());
    if (root) step.list_sizes = {static_cast<std::size_t>(size_)};
    return true;
  }

  // Always, since a rank cannot tell from its own tensors whether those of others are uneven.
  bool Alltoall() {
    if (std::cmp_not_equal(in_.size(), size_) || std::cmp_not_equal(out_.size(), size_))
      return false;
    Tensors sent;
    std::vector<std::int64_t> sent_sizes;
    std::vector<std::int64_t> received_sizes;
    std::int64_t total = 0;
    for (std::size_t i = 0; i < in_.size(); ++i) {
      sent.push_back(BytesInOrder(in_[i]));
      sent_sizes.push_back(ByteCount(in_[i]));
      total += received_sizes.emplace_back(ByteCount(out_[i]));
    }
    const at::Tensor received = at::empty({total}, at::kByte);
    Request& step = AddStep(CallKind::kAlltoallSingle, {at::cat(sent)}, {received});
    step.input_splits = sent_sizes;
    step.output_splits = received_sizes;
    finishers_.emplace_back([parts = received.split_with_sizes(received_sizes), outputs = out_] {
      for (std::size_t i = 0; i < outputs.size(); ++i) CopyBytesInOrder(parts[i], outputs[i]);
    });
    return true;
  }

  bool MoveAsBytes() {
    if (std::ranges::none_of(in_, IsFloat8) && std::ranges::none_of(out_, IsFloat8)) return false;
    const auto as_bytes = [](Tensors tensors) {
      for (at::Tensor& tensor : tensors)
        tensor = IsFloat8(tensor) ? tensor.view(at::kByte) : tensor;
      return tensors;
    };
    AddStep(request_.kind, as_bytes(in_), as_bytes(out_));
    return true;
  }

  const Request& request_;
  const Tensors& in_;
  const Tensors& out_;
  int rank_;
  int size_;
  Plan plan_;
  std::vector<std::function<void()>> finishers_;
};

}  // namespace

Plan PlanOnGloo(const Request& request, int rank, int size) {
  if (auto plan = Planner(request, rank, size).Make()) return std::move(*plan);
  return {{request}, {}};
}

}  // namespace ranktest::internal
