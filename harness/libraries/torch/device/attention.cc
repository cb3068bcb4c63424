// aten's ops for fused attention, which only a GPU has. Each is one command, and takes no memory of
// the GPU's but for its results. Those have the layouts of transformers/cuda/attention.cu.

#include <cmath>

#include <ATen/ATen.h>
#include <torch/library.h>

#include "harness/libraries/torch/device/attention_choice.h"
#include "harness/libraries/torch/device/attention_math.h"
#include "harness/libraries/torch/device/cpu_call.h"
#include "harness/libraries/torch/device/hooks.h"
#include "harness/libraries/torch/device/kernels.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

using at::Tensor;
using torch::jit::Stack;

// The ops' arguments differ in their order, and hardly in their names.
class AttentionCall {
 public:
  AttentionCall(const c10::OperatorHandle& op, Stack arguments)
      : schema_(op.schema()), arguments_(std::move(arguments)) {}

  // None if the op has no such argument.
  c10::IValue operator[](std::string_view name) const {
    const std::optional<int> index = schema_.argumentIndexWithName(name);
    return index ? arguments_[static_cast<std::size_t>(*index)] : c10::IValue();
  }

  bool is_flash() const { return Contains(schema_.name(), "flash"); }
  double dropout() const { return (*this)["dropout_p"].toDouble(); }
  Tensor Get(std::string_view name) const {
    return (*this)[name].toOptional<Tensor>().value_or(Tensor());
  }
  // Between the op's order of dimensions and that with the heads before the tokens.
  Tensor Turned(const Tensor& tensor) const {
    return has_tokens_first() ? tensor.transpose(1, 2) : tensor;
  }
  bool has_tokens_first() const { return schema_.name().starts_with("aten::_efficient"); }

  Attention Read(std::uint64_t seed) const {
    Attention own{Turned(Get("query")),
                  Turned(Get("key")),
                  Turned(Get("value")),
                  Get(has_tokens_first() ? "bias" : "attn_bias"),
                  std::nullopt,
                  1,
                  dropout(),
                  seed};
    own.scale = (*this)["scale"].toOptional<double>().value_or(1 / std::sqrt(own.query.size(3)));
    using enum sdp::CustomMaskType;
    const auto causal = is_flash() ? CausalFromBottomRight : CausalFromTopLeft;
    const auto mask = static_cast<sdp::CustomMaskType>(
        (*this)["custom_mask_type"].toOptional<std::int64_t>().value_or(0));
    const auto kind = (*this)["is_causal"].toOptional<bool>().value_or(false) ? causal : mask;
    if (kind != NoCustomMask)
      own.diagonal = kind == CausalFromTopLeft ? 0 : own.key.size(2) - own.query.size(2);
    return own;
  }

  void Check() const {
    const Tensor query = Get("query");
    TORCH_CHECK(query.element_size() == 2 || (query.scalar_type() == at::kFloat && !is_flash()),
                schema_.name(), " does not take ", query.scalar_type(), ".");
    for (const Tensor& one : {query, Get("key"), Get("value")})
      TORCH_CHECK(one.dim() == 4 && one.dtype() == query.dtype(), schema_.name(),
                  " takes tensors of one dtype, with four dimensions.");
    TORCH_CHECK(Turned(Get("key")).size(2) == Turned(Get("value")).size(2), schema_.name(),
                " needs as many values as keys.");
    for (const std::string_view name : {"cu_seqlens_q", "seqlen_k"})
      TORCH_CHECK_NOT_IMPLEMENTED(!Get(name).defined(), schema_.name(), " is not emulated with ",
                                  name, ".");
    TORCH_CHECK_NOT_IMPLEMENTED((*this)["window_size"].isNone(), schema_.name(),
                                " is not emulated with window_size.");
  }

  // `values` with the dtype and layout that the kernel gives to what stems from `source`.
  Tensor LaidOut(const Tensor& values, const Tensor& source) const {
    if (is_flash()) return at::empty_like(source).copy_(values);
    const Tensor by_token = values.transpose(1, 2);
    return Turned(source.new_empty(by_token.sizes()).copy_(by_token).transpose(1, 2));
  }

 private:
  const c10::FunctionSchema& schema_;
  Stack arguments_;
};

Stack AttentionOnCpu(const AttentionCall& call, std::int64_t seed) {
  const Attention given = call.Read(static_cast<std::uint64_t>(seed));
  const auto [values, log_sums] = Attend(given);
  const Tensor result = call.LaidOut(values, given.query);
  if (call.is_flash()) {
    const Tensor state = at::full({2}, seed, at::kUInt64);
    return {result, log_sums, state, state.new_zeros({}), result.new_empty({0})};
  }
  constexpr std::int64_t kStep = 32;
  const std::int64_t queries = log_sums.size(2);
  const std::int64_t padded =
      call["compute_log_sumexp"].toBool() ? (queries + kStep - 1) / kStep * kStep : 0;
  return {result, at::constant_pad_nd(log_sums, {0, padded - queries})};
}

void FusedAttention(const c10::OperatorHandle& op, Stack* stack) {
  const Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const AttentionCall call(op, arguments);
  call.Check();
  const auto seed = static_cast<std::int64_t>(
      call.dropout() == 0 ? 0 : GeneratorForOp({}, call.Get("query").device()).current_seed());
  Stack got = arguments;
  CallStandIn(op, got, [op, seed](Stack& values) { values = AttentionOnCpu({op, values}, seed); });
  const std::int64_t queries = call.Turned(call.Get("query")).size(2);
  const std::int64_t keys = call.Turned(call.Get("key")).size(2);
  torch::jit::push(*stack, got[0], got[1]);
  if (call.is_flash()) {
    torch::jit::push(*stack, Tensor(), Tensor(), queries, keys, got[2], got[3], got[4]);
    return;
  }
  torch::jit::push(*stack, at::full({}, seed, at::kLong), at::zeros({}, at::kLong));
  if (call.has_tokens_first()) torch::jit::push(*stack, queries, keys);
}

Stack AttentionBackwardOnCpu(const AttentionCall& call) {
  call.Check();
  const Attention given =
      call.Read(call.dropout() == 0 ? 0 : call.Get("philox_seed").flatten()[0].item().toUInt64());
  const Attended attended{call.Turned(call.Get("out")), call.Get("logsumexp")};
  TORCH_CHECK(attended.log_sums.size(2) >= given.query.size(2),
              "LSE is not correctly aligned. The backward of fused attention needs a query, key or "
              "value that requires a gradient.");
  const bool for_bias = given.bias.defined() &&
                        (call.has_tokens_first() ? call["bias_requires_grad"].toBool()
                                                 : call["grad_input_mask"].toBoolList().get(3));
  const AttentionGrads grads = GradsOf(
      given, attended, call.Turned(call.Get(call.is_flash() ? "grad_out" : "grad_out_")), for_bias);
  Stack results{call.LaidOut(grads.query, given.query), call.LaidOut(grads.key, given.key),
                call.LaidOut(grads.value, given.value)};
  if (!call.is_flash())
    results.emplace_back(for_bias ? grads.bias.to(given.bias.dtype()) : Tensor());
  return results;
}

void FusedAttentionBackward(const c10::OperatorHandle& op, Stack* stack) {
  CallStandIn(op, *stack, [op](Stack& values) { values = AttentionBackwardOnCpu({op, values}); });
}

}  // namespace

void RegisterAttention() {
  using torch::CppFunction;
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  for (const char* name :
       {"_scaled_dot_product_flash_attention", "_scaled_dot_product_efficient_attention",
        "_efficient_attention_forward"})
    library.impl(name, CppFunction::makeFromBoxedFunction<&FusedAttention>());
  for (const char* name :
       {"_scaled_dot_product_flash_attention_backward",
        "_scaled_dot_product_efficient_attention_backward", "_efficient_attention_backward"})
    library.impl(name, CppFunction::makeFromBoxedFunction<&FusedAttentionBackward>());
  RegisterAttentionChoice();
}

}  // namespace ranktest::internal
