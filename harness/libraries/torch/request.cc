#include "harness/libraries/torch/request.h"

#include <algorithm>
#include <array>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

std::string LayoutOf(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided) return std::string(kSparseLayout);
  if (tensor.is_contiguous()) return "";
  if (tensor.is_contiguous(tensor.suggest_memory_format())) return std::string(kChannelsLastLayout);
  const std::string_view name =
      tensor.is_non_overlapping_and_dense() ? kPermutedLayout : kStridedLayout;
  return std::string(name) + "(" + JoinNumbers(tensor.strides(), ",") + ")";
}

std::vector<int> OrderOf(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_contiguous() ||
      !tensor.is_non_overlapping_and_dense())
    return {};
  std::vector<int> order;
  for (int dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) order.push_back(dim);
  }
  std::ranges::sort(order, std::greater(), [&](int dim) { return tensor.stride(dim); });
  return order;
}

std::vector<TensorInfo> DescribeTensors(const Tensors& tensors) {
  std::vector<TensorInfo> infos;
  infos.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    infos.push_back(tensor.defined()
                        ? TensorInfo{DtypeName(tensor.scalar_type()), tensor.sizes().vec(),
                                     LayoutOf(tensor), OrderOf(tensor)}
                        : TensorInfo{"undefined", {}, ""});
  }
  return infos;
}

void AddRegions(const Tensors& tensors, std::vector<ByteRegion>& regions) {
  for (const at::Tensor& tensor : tensors) {
    if (auto region = RegionOf(tensor)) regions.push_back(std::move(*region));
  }
}

// Whether its input and output overlap in a way that NCCL does not take for a call in place.
// NCCL's guide has this under "In-place Operations".
bool IsMisplaced(const Request& request, int rank) {
  using enum CallKind;
  const CallKind kind = request.kind;
  const bool gathers =
      kind == kAllgatherSingle || kind == kAllgatherSingleCoalesced || kind == kGatherSingle;
  const bool scatters = kind == kReduceScatterSingle || kind == kReduceScatterSingleCoalesced;
  const bool has_lists = kind == kAlltoall || kind == kGather || kind == kScatter;
  if (!gathers && !scatters && !has_lists && kind != kAlltoallSingle) return false;
  const auto own = static_cast<std::size_t>(rank);
  const auto index_of_own = [&](const Tensors& side) { return side.size() > 1 ? own : 0; };
  RegionIndex outputs;
  for (std::size_t i = 0; i < request.outputs.size(); ++i) {
    if (const auto region = RegionOf(request.outputs[i])) outputs.Insert(i, *region);
  }
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    const std::optional<ByteRegion> in = RegionOf(request.inputs[i]);
    const auto is_wrong = [&](std::uint64_t o, const ByteRegion& out) {
      if (has_lists) {
        return i != index_of_own(request.inputs) || o != index_of_own(request.outputs) ||
               in->begin() != out.begin();
      }
      const ByteRegion& part = gathers ? *in : out;
      const ByteRegion& whole = gathers ? out : *in;
      return kind == kAlltoallSingle || o != i ||
             part.begin() != whole.begin() + own * (part.end() - part.begin());
    };
    if (in && outputs.AnyOverlapping(*in, is_wrong)) return true;
  }
  return false;
}

}  // namespace

Call Describe(const Request& request, int rank, int size) {
  constexpr auto kReduceOps = std::to_array<std::string_view>(
      {"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM", "UNUSED"});
  Call call;
  call.kind = request.kind;
  call.inputs = DescribeTensors(request.inputs);
  call.outputs = DescribeTensors(request.outputs);
  if (IsReduction(request.kind)) call.reduce_op = kReduceOps.at(request.reduce_op.op_);
  call.peer = static_cast<int>(request.peer);
  call.tag = request.tag;
  call.input_splits = request.input_splits;
  call.output_splits = request.output_splits;
  call.async = request.async;
  if (const at::Tensor factor = PremulTensor(request.reduce_op); factor.defined())
    call.factor_dtype = DtypeName(factor.scalar_type());
  // A group of one moves nothing.
  call.misplaced = size > 1 && IsMisplaced(request, rank);
  call.torch_version = RANKTEST_TORCH_VERSION;
  return call;
}

void CheckPeer(const Request& request, int size) {
  using enum CallKind;
  const auto kinds = {kBroadcast, kReduce, kGather, kGatherSingle, kScatter, kSend, kRecv};
  TORCH_CHECK_VALUE(
      std::ranges::count(kinds, request.kind) == 0 || (request.peer >= 0 && request.peer < size),
      CallName(request.kind), ": invalid root or peer rank ", request.peer, " in a group of ",
      size);
}

at::Scalar PremulFactor(const c10d::ReduceOp& op) {
  const auto* supplement = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  TORCH_CHECK(supplement != nullptr, "PREMUL_SUM has no factor");
  return supplement->tensor_factor.defined() ? supplement->tensor_factor.item()
                                             : supplement->double_factor;
}

at::Tensor PremulTensor(const c10d::ReduceOp& op) {
  const auto* supplement = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  return supplement != nullptr ? supplement->tensor_factor : at::Tensor();
}

std::int64_t BytesOf(const Request& request) {
  std::int64_t bytes = 0;
  for (const at::Tensor& tensor : request.inputs.empty() ? request.outputs : request.inputs)
    bytes += tensor.defined() ? tensor.numel() * tensor.element_size() : 0;
  return bytes;
}

std::string DtypeName(at::ScalarType type) {
  switch (type) {
    case at::kByte:
      return "uint8";
    case at::kChar:
      return "int8";
    case at::kShort:
      return "int16";
    case at::kInt:
      return "int32";
    case at::kLong:
      return "int64";
    case at::kHalf:
      return "float16";
    case at::kFloat:
      return "float32";
    case at::kDouble:
      return "float64";
    case at::kComplexHalf:
      return "complex32";
    case at::kComplexFloat:
      return "complex64";
    case at::kComplexDouble:
      return "complex128";
    default:
      return Lower(c10::toString(type));
  }
}

std::optional<ByteRegion> RegionOf(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() ||
      !tensor.has_storage() || tensor.numel() == 0 || tensor.storage().data() == nullptr) {
    return std::nullopt;
  }
  return ByteRegion(reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()),
                    tensor.element_size(), tensor.sizes().vec(), tensor.strides().vec());
}

bool WritesInputs(const Request& request, int rank) {
  return IsInPlace(request.kind) && request.kind != CallKind::kSend &&
         (request.kind != CallKind::kBroadcast || request.peer != rank) &&
         (request.kind != CallKind::kReduce || request.peer == rank);
}

Footprint FootprintOf(const Request& request, int rank) {
  Footprint footprint;
  AddRegions(request.inputs, WritesInputs(request, rank) ? footprint.written : footprint.read);
  AddRegions(request.outputs, footprint.written);
  return footprint;
}

}  // namespace ranktest::internal
