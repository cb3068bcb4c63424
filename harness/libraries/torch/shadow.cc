#include "harness/libraries/torch/shadow.h"

#include <cstring>
#include <string_view>

#include <ATen/EmptyTensor.h>

namespace ranktest::internal {
namespace {

bool IsOneRun(const at::Tensor& tensor) {
  return RegionOf(tensor) && tensor.is_cpu() && tensor.is_non_overlapping_and_dense() &&
         !tensor.is_conj() && !tensor.is_neg() && !tensor.is_quantized();
}

}  // namespace

Shadow::Shadow(const Request& request, int member, bool outputs_too) : request_(request) {
  for (const Tensors* side : {&request.inputs, &request.outputs}) {
    if (!std::ranges::all_of(*side, [](const auto& t) { return IsOneRun(t) || !RegionOf(t); }))
      return;
  }
  // Gloo copies between the tensors of one broadcast, and uses that of reduce as scratch space.
  const bool scribbles = (request.kind == CallKind::kBroadcast && request.inputs.size() > 1) ||
                         (request.kind == CallKind::kReduce && !outputs_too);
  if (scribbles || (IsPointToPoint(request.kind) && request.peer == member)) return;

  const bool in_place = WritesInputs(request, member);
  const Footprint footprint = FootprintOf(request, member);
  RegionIndex written;
  for (const ByteRegion& region : footprint.written) written.Insert(0, region);
  for (at::Tensor& input : request_.inputs) {
    const std::optional<ByteRegion> region = RegionOf(input);
    if (region && (outputs_too || !written.Overlaps(*region))) Cover(input, in_place);
  }
  for (at::Tensor& output : request_.outputs) {
    if (outputs_too && RegionOf(output)) Cover(output, true);
  }
}

void Shadow::Cover(at::Tensor& tensor, bool with_copy) {
  Span& span = spans_.emplace_back(Span{
      tensor.storage(), static_cast<std::size_t>(tensor.storage_offset() * tensor.element_size()),
      tensor.nbytes()});
  span.hash = span.Hash();
  if (!with_copy || span.data() == nullptr) return;
  span.copy = at::detail::empty_strided_cpu(tensor.sizes(), tensor.strides(), tensor.scalar_type());
  std::memcpy(span.copy.data_ptr(), span.data(), span.bytes);
  tensor = span.copy;
}

bool Shadow::IsIntact() const {
  return std::ranges::all_of(spans_, [](const Span& span) { return span.Hash() == span.hash; });
}

void Shadow::Deliver() const {
  for (const Span& span : spans_) {
    if (span.copy.defined() && span.data() != nullptr)
      std::memcpy(span.data(), span.copy.const_data_ptr(), span.bytes);
  }
}

char* Shadow::Span::data() const {
  return offset + bytes <= storage.nbytes() ? static_cast<char*>(storage.data_ptr().get()) + offset
                                            : nullptr;
}

std::size_t Shadow::Span::Hash() const {
  return data() == nullptr ? 0 : std::hash<std::string_view>()({data(), bytes});
}

}  // namespace ranktest::internal
