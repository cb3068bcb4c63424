#include "harness/libraries/torch/device/attention_choice.h"

#include <ATen/native/transformers/attention.h>
#include <torch/library.h>

namespace ranktest::internal {
namespace {

using at::SDPBackend;

// The sizes are symbols while torch.compile traces.
std::string_view ObstacleToFusing(const sdp::sdp_params& call) {
  const at::Tensor& query = call.query;
  for (const at::Tensor& one : {query, call.key, call.value}) {
    if (!one.is_cuda() || one.is_nested() || one.dim() != 4)
      return "It takes dense tensors of a GPU's, with four dimensions.";
    if (one.sym_size(2) == 0 || one.sym_size(1) == 0) return "It takes no empty tensors.";
    if (one.sym_size(0) != query.sym_size(0)) return "It takes only batches of one size.";
    if (one.sym_stride(3) != 1 && one.sym_size(3) != 1) return "It needs a last stride of 1.";
    const bool shares_heads =
        call.enable_gqa ? query.sym_size(1) % one.sym_size(1) == 0 : one.sym_size(1) == 1;
    if (one.sym_size(1) != query.sym_size(1) && !shares_heads)
      return "It needs as many heads as the query has, or enable_gqa and a divisor of those.";
  }
  if (call.key.sym_size(1) != call.value.sym_size(1))
    return "It needs as many heads of keys as of values.";
  if (call.key.sym_size(3) != query.sym_size(3)) return "It needs keys as wide as the queries.";
  return {};
}

std::string_view ObstacleToFlash(const sdp::sdp_params& call) {
  const at::Tensor& query = call.query;
  if (call.attn_mask) return "It takes no mask.";
  if (call.value.sym_size(3) != query.sym_size(3) || query.sym_size(3) > 256)
    return "It needs heads of one width, up to 256.";
  if (call.is_causal && query.sym_size(2) != call.key.sym_size(2))
    return "With is_causal, it needs as many keys as queries.";
  return {};
}

bool HasAlignedRows(const at::Tensor& tensor, std::int64_t step) {
  const auto fits = [&](const c10::SymInt& count) {
    return count.maybe_as_int().value_or(0) % step == 0;
  };
  for (int dim = 0; dim < 3; ++dim) {
    if (!fits(tensor.sym_stride(dim)) && tensor.sym_size(dim) > 1) return false;
  }
  return fits(tensor.sym_storage_offset());
}

std::string_view ObstacleToEfficient(const sdp::sdp_params& call) {
  const std::int64_t step = 16 / call.query.element_size();
  if (call.query.sym_size(3) % step != 0 || call.value.sym_size(3) % step != 0)
    return "It needs heads whose width is a multiple of 16 bytes.";
  if (call.attn_mask && call.attn_mask->sym_stride(-1) != 1)
    return "It needs a mask with a last stride of 1.";
  for (const at::Tensor& one : {call.query, call.key, call.value}) {
    if (!HasAlignedRows(one, step)) return "It needs rows that start at multiples of 16 bytes.";
  }
  return {};
}

std::string_view ObstacleToCudnn(const sdp::sdp_params& call) {
  const at::Context& context = at::globalContext();
  if (context.deterministicAlgorithms() && !context.deterministicAlgorithmsWarnOnly())
    return "It is not deterministic.";
  if (call.attn_mask && call.attn_mask->requires_grad())
    return "It takes no mask that needs a gradient.";
  if (call.query.sym_size(3) > 128 || call.value.sym_size(3) > 128)
    return "It takes heads of a width up to 128.";
  return call.key.sym_size(2) == 1 ? "It needs more than one key." : ObstacleToEfficient(call);
}

bool IsEnabled(SDPBackend kernel) {
  const at::Context& context = at::globalContext();
  return (kernel == SDPBackend::math && context.userEnabledMathSDP()) ||
         (kernel == SDPBackend::flash_attention && context.userEnabledFlashSDP()) ||
         (kernel == SDPBackend::efficient_attention && context.userEnabledMemEfficientSDP()) ||
         (kernel == SDPBackend::cudnn_attention && context.userEnabledCuDNNSDP());
}

std::int64_t ChooseAttention(const at::Tensor& query, const at::Tensor& key,
                             const at::Tensor& value, const std::optional<at::Tensor>& mask,
                             double dropout, bool is_causal, std::optional<double> /*scale*/,
                             bool enable_gqa) {
  const sdp::sdp_params call{query, key, value, mask, dropout, is_causal, enable_gqa};
  for (SDPBackend kernel : at::globalContext().sDPPriorityOrder()) {
    if (!ObstacleTo(kernel, call).empty()) continue;
    // A GPU picks this kernel all the same, and that then throws.
    TORCH_CHECK(kernel != SDPBackend::efficient_attention || !mask ||
                    mask->scalar_type() == at::kBool || mask->dtype() == query.dtype(),
                "invalid dtype for bias - should match query's dtype. Convert the mask to ",
                query.scalar_type(), ".");
    // The others stand in for it. Like flash attention, it lays out its result as the query.
    if (kernel == SDPBackend::cudnn_attention)
      kernel = ObstacleToFlash(call).empty() ? SDPBackend::flash_attention
                                             : SDPBackend::efficient_attention;
    return static_cast<std::int64_t>(kernel);
  }
  TORCH_CHECK(false, "No available kernel.\n  FLASH_ATTENTION: ",
              ObstacleTo(SDPBackend::flash_attention, call),
              "\n  EFFICIENT_ATTENTION: ", ObstacleTo(SDPBackend::efficient_attention, call),
              "\n  CUDNN_ATTENTION: ", ObstacleTo(SDPBackend::cudnn_attention, call),
              "\n  MATH: ", ObstacleTo(SDPBackend::math, call));
}

}  // namespace

std::string_view ObstacleTo(SDPBackend kernel, const sdp::sdp_params& call) {
  if (!IsEnabled(kernel)) return "It is turned off.";
  if (kernel == SDPBackend::math) return {};
  if (const std::string_view obstacle = ObstacleToFusing(call); !obstacle.empty()) return obstacle;
  const at::ScalarType dtype = call.query.scalar_type();
  const bool is_half = dtype == at::kHalf || dtype == at::kBFloat16;
  if (kernel == SDPBackend::efficient_attention)
    return is_half || dtype == at::kFloat ? ObstacleToEfficient(call)
                                          : "It takes only float16, bfloat16 or float32.";
  if (!is_half) return "It takes only float16 or bfloat16.";
  return kernel == SDPBackend::flash_attention ? ObstacleToFlash(call) : ObstacleToCudnn(call);
}

void RegisterAttentionChoice() {
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(ChooseAttention);
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  library.impl("_fused_sdp_choice", ChooseAttention);
}

}  // namespace ranktest::internal
