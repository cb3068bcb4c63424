// Ops that libtorch has only for CUDA, written with other ops: the fused cells of LSTM and GRU, the
// steps of SyncBatchNorm, and the fused RMSNorm. Also the few that differ there.

#include <ATen/ATen.h>
#include <torch/library.h>

#include "harness/libraries/torch/device/cpu_call.h"
#include "harness/libraries/torch/device/kernels.h"

namespace ranktest::internal {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

Tensor Plus(const Tensor& tensor, const OptionalTensor& other) {
  return other && other->defined() ? tensor + *other : tensor;
}

void ExpectOneDtype(const Tensor& input, std::initializer_list<OptionalTensor> others) {
  for (const OptionalTensor& other : others) {
    TORCH_CHECK(!other || !other->defined() || other->dtype() == input.dtype(),
                "expected scalar type ", input.scalar_type(), " but found ", other->scalar_type(),
                ". On a GPU, a cell's state must have the dtype of its input.");
  }
}

// The last result is what the backward needs.
std::tuple<Tensor, Tensor, Tensor> LstmCell(const Tensor& input, const Tensor& hidden,
                                            const Tensor& state, const OptionalTensor& input_bias,
                                            const OptionalTensor& hidden_bias) {
  ExpectOneDtype(input, {hidden, state, input_bias, hidden_bias});
  const auto gates = (Plus(hidden, hidden_bias) + Plus(input, input_bias)).chunk(4, 1);
  const Tensor in = gates[0].sigmoid();
  const Tensor forget = gates[1].sigmoid();
  const Tensor cell = gates[2].tanh();
  const Tensor out = gates[3].sigmoid();
  const Tensor next = forget * state + in * cell;
  return {out * next.tanh(), next, at::cat({in, forget, cell, out}, 1)};
}

std::tuple<Tensor, Tensor, Tensor> LstmCellBackward(const OptionalTensor& grad_hidden,
                                                    const OptionalTensor& grad_next,
                                                    const Tensor& state, const Tensor& next,
                                                    const Tensor& saved, bool has_bias) {
  const auto gates = saved.chunk(4, 1);
  const Tensor grad = Plus(at::zeros_like(next), grad_hidden);
  const Tensor squashed = next.tanh();
  const Tensor grad_state = Plus(at::tanh_backward(grad * gates[3], squashed), grad_next);
  const Tensor grad_gates = at::cat({at::sigmoid_backward(grad_state * gates[2], gates[0]),
                                     at::sigmoid_backward(grad_state * state, gates[1]),
                                     at::tanh_backward(grad_state * gates[0], gates[2]),
                                     at::sigmoid_backward(grad * squashed, gates[3])},
                                    1);
  return {grad_gates, grad_state * gates[1], has_bias ? grad_gates.sum(0) : Tensor()};
}

std::tuple<Tensor, Tensor> GruCell(const Tensor& input, const Tensor& hidden, const Tensor& state,
                                   const OptionalTensor& input_bias,
                                   const OptionalTensor& hidden_bias) {
  ExpectOneDtype(input, {hidden, state, input_bias, hidden_bias});
  const auto from_input = Plus(input, input_bias).chunk(3, 1);
  const auto from_hidden = Plus(hidden, hidden_bias).chunk(3, 1);
  const Tensor reset = (from_hidden[0] + from_input[0]).sigmoid();
  const Tensor keep = (from_hidden[1] + from_input[1]).sigmoid();
  const Tensor fresh = (from_input[2] + from_hidden[2] * reset).tanh();
  return {(state - fresh) * keep + fresh, at::cat({reset, keep, fresh, state, from_hidden[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> GruCellBackward(const Tensor& grad,
                                                                   const Tensor& saved,
                                                                   bool has_bias) {
  const auto parts = saved.chunk(5, 1);
  const Tensor fresh = at::tanh_backward(grad - grad * parts[1], parts[2]);
  const Tensor reset = at::sigmoid_backward(fresh * parts[4], parts[0]);
  const Tensor keep = at::sigmoid_backward(grad * (parts[3] - parts[2]), parts[1]);
  const Tensor input = at::cat({reset, keep, fresh}, 1);
  const Tensor hidden = at::cat({reset, keep, fresh * parts[0]}, 1);
  return {input, hidden, grad * parts[1], has_bias ? input.sum(0) : Tensor(),
          has_bias ? hidden.sum(0) : Tensor()};
}

// Half-precision input has statistics of full precision.
Tensor Precise(const Tensor& tensor) {
  return tensor.to(at::promote_types(tensor.scalar_type(), at::kFloat));
}

// One row for each channel.
Tensor ByChannel(const Tensor& input) { return Precise(input).transpose(0, 1).flatten(1); }

// One value for each channel, shaped to go with `input`.
Tensor Along(const Tensor& input, const OptionalTensor& values, double otherwise = 0) {
  std::vector<std::int64_t> shape(static_cast<std::size_t>(input.dim()), 1);
  shape[1] = -1;
  return (values && values->defined() ? *values : at::full({1}, otherwise, input.options()))
      .view(shape);
}

std::tuple<Tensor, Tensor> NormStats(const Tensor& input, double epsilon) {
  const auto [variance, mean] = at::var_mean(ByChannel(input), {1}, /*unbiased=*/false);
  return {mean, (variance + epsilon).rsqrt()};
}

void ExpectTypeOfCounts(const Tensor& counts, at::ScalarType wanted) {
  TORCH_CHECK(counts.scalar_type() == wanted, "Expected counts to have type ", wanted, " but got ",
              counts.scalar_type());
}

std::tuple<Tensor, Tensor> NormGatherStats(const Tensor& input, const Tensor& means,
                                           const Tensor& invstds,
                                           const OptionalTensor& running_mean,
                                           const OptionalTensor& running_var, double momentum,
                                           double epsilon, const Tensor& counts) {
  ExpectTypeOfCounts(
      counts, (running_mean && running_mean->defined() ? *running_mean : input).scalar_type());
  const Tensor weights = counts.to(means.scalar_type()).view({-1, 1});
  const Tensor total = weights.sum();
  const Tensor mean = (means * weights).sum(0) / total;
  const Tensor variances = at::where(weights > 0, invstds.pow(-2) - epsilon, 0);
  const Tensor squares = ((variances + (means - mean).square()) * weights).sum(0);
  const auto update = [&](const OptionalTensor& running, const Tensor& value) {
    if (running && running->defined()) running->mul_(1 - momentum).add_(value, momentum);
  };
  update(running_mean, mean);
  update(running_var, squares / (total - 1));
  return {mean, (squares / total + epsilon).rsqrt()};
}

Tensor NormApply(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                 const Tensor& mean, const Tensor& invstd, double /*epsilon*/) {
  return ((input - Along(input, mean)) * Along(input, invstd) * Along(input, weight, 1) +
          Along(input, bias))
      .to(input.scalar_type());
}

std::tuple<Tensor, Tensor, Tensor, Tensor> NormBackwardSums(
    const Tensor& grad, const Tensor& input, const Tensor& mean, const Tensor& invstd,
    const OptionalTensor& weight, bool for_input, bool for_weight, bool for_bias) {
  const Tensor sum = ByChannel(grad).sum(1);
  const Tensor centred = ByChannel(grad * (input - Along(input, mean))).sum(1);
  const auto dtype = (weight && weight->defined() ? *weight : mean).scalar_type();
  return {for_input ? sum : Tensor(), for_input ? centred : Tensor(),
          for_weight ? (centred * invstd).to(dtype) : Tensor(),
          for_bias ? sum.to(dtype, false, true) : Tensor()};
}

Tensor NormBackward(const Tensor& grad, const Tensor& input, const Tensor& mean,
                    const Tensor& invstd, const OptionalTensor& weight, const Tensor& sum,
                    const Tensor& centred, const Tensor& counts) {
  ExpectTypeOfCounts(counts, at::kInt);
  const Tensor total = counts.sum();
  const Tensor slope = Along(input, centred / total * invstd.square());
  return ((grad - Along(input, sum / total) - (input - Along(input, mean)) * slope) *
          Along(input, invstd) * Along(input, weight, 1))
      .to(input.scalar_type());
}

// One row for each mean.
Tensor ByRow(const Tensor& tensor, at::IntArrayRef shape) {
  return Precise(tensor).reshape(
      {c10::multiply_integers(tensor.sizes().slice(0, tensor.sizes().size() - shape.size())),
       c10::multiply_integers(shape)});
}

std::tuple<Tensor, Tensor> RmsNorm(const Tensor& input, at::IntArrayRef shape,
                                   const OptionalTensor& weight, std::optional<double> epsilon) {
  const auto [result, factors] = at::_fused_rms_norm(input, shape, weight, epsilon);
  return {result.contiguous(), factors.contiguous()};
}

std::tuple<Tensor, Tensor> RmsNormBackward(const Tensor& grad, const Tensor& input,
                                           at::IntArrayRef shape, const Tensor& factors,
                                           const OptionalTensor& weight,
                                           std::array<bool, 2> wanted) {
  const Tensor column = factors.reshape({-1, 1});
  const Tensor normed = ByRow(input, shape) * column;
  const Tensor rows = ByRow(grad, shape);
  const Tensor own = weight && weight->defined() ? rows * weight->flatten() : rows;
  const Tensor of_input = (own - normed * (own * normed).mean(1, true)) * column;
  const auto like_input = [&](const Tensor& values, at::IntArrayRef sizes) {
    return input.new_empty(sizes).copy_(values.reshape(sizes));
  };
  return {wanted[0] ? like_input(of_input, input.sizes()) : Tensor(),
          wanted[1] ? like_input((rows * normed).sum(0), shape) : Tensor()};
}

// Its tensors may be on any devices: fill_() in Fill.cpp.
Tensor& FillFrom(Tensor& self, const Tensor& value) {
  TORCH_CHECK(value.dim() == 0, "fill_ only supports 0-dimension value tensor but got tensor with ",
              value.dim(), " dimensions.");
  if (self.device() != value.device()) return self.fill_(value.item());
  return self.copy_(self.is_alias_of(value) ? value.clone() : value);
}

// The CPU's takes no complex numbers.
Tensor SumOfNumbers(const Tensor& self, at::OptionalIntArrayRef dims, bool keeps,
                    std::optional<at::ScalarType> dtype) {
  return self.masked_fill(self.isnan(), 0).sum(dims, keeps, dtype);
}

// mm() and its kin with out_dtype, which is float for the sake of half-precision operands.
void ProductOfDtype(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  const torch::jit::Stack given = torch::jit::pop(*stack, arguments.size());
  const auto dtype =
      static_cast<std::size_t>(op.schema().argumentIndexWithName("out_dtype").value_or(0));
  const at::ScalarType wanted = given[dtype].toScalarType();
  const at::ScalarType own = given[dtype - 1].toTensor().scalar_type();
  TORCH_CHECK(
      own == given[dtype - 2].toTensor().scalar_type() &&
          (wanted == own || (wanted == at::kFloat && (own == at::kHalf || own == at::kBFloat16))),
      "out_dtype must be the dtype of both matrices, or float for half and bfloat16");
  const at::ScalarType added = given[0].toTensor().scalar_type();
  TORCH_CHECK(added == own || added == wanted,
              "self dtype must match either out_dtype or mat1 dtype");
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (i != dtype && !arguments[i].is_out())
      stack->push_back(given[i].isTensor() ? given[i].toTensor().to(wanted) : given[i]);
  }
  const bool has_out = arguments.back().is_out();
  if (has_out) stack->push_back(given.back());
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(op.schema().name().c_str(), has_out ? "out" : "")
      .callBoxed(stack);
}

// As on a GPU, the op is one command, and its steps take no memory there.
void CallFused(const c10::OperatorHandle& op, torch::jit::Stack* stack,
               const c10::KernelFunction& steps) {
  CallStandIn(op, *stack, [op, steps](torch::jit::Stack& values) {
    steps.callBoxed(op, c10::DispatchKeySet(c10::DispatchKey::CPU), &values);
  });
}

void FusedProductOfDtype(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  CallFused(op, stack, c10::KernelFunction::makeFromBoxedFunction<&ProductOfDtype>());
}

template <auto Steps>
void Fused(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  CallFused(op, stack, c10::KernelFunction::makeFromUnboxedRuntimeFunction(Steps));
}

template <auto Steps>
torch::CppFunction AsOneOp() {
  return torch::CppFunction::makeFromBoxedFunction<&Fused<Steps>>();
}

template <typename Lengths>
bool UsesLibraryForCtc(const Tensor& /*scores*/, const Tensor& /*targets*/, Lengths /*steps*/,
                       Lengths /*labels*/, std::int64_t /*blank*/) {
  return false;
}

}  // namespace

void RegisterCudaOnlyOps() {
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  library.impl("_thnn_fused_lstm_cell", AsOneOp<LstmCell>());
  library.impl("_thnn_fused_lstm_cell_backward_impl", AsOneOp<LstmCellBackward>());
  library.impl("_thnn_fused_gru_cell", AsOneOp<GruCell>());
  library.impl("_thnn_fused_gru_cell_backward", AsOneOp<GruCellBackward>());
  library.impl("fill_.Tensor", FillFrom);
  for (const std::string name : {"_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"}) {
    if (!c10::Dispatcher::singleton().findSchema({"aten::" + name, ""})) continue;
    library.impl(name.c_str(), UsesLibraryForCtc<at::IntArrayRef>);
    library.impl((name + ".Tensor").c_str(), UsesLibraryForCtc<const Tensor&>);
  }
  library.impl("nansum", SumOfNumbers);
  for (const std::string name : {"mm", "bmm", "addmm", "baddbmm"}) {
    for (const char* overload : {".dtype", ".dtype_out"})
      library.impl((name + overload).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&FusedProductOfDtype>());
  }
  library.impl("batch_norm_stats", AsOneOp<NormStats>());
  library.impl("batch_norm_gather_stats_with_counts", NormGatherStats);
  library.impl("batch_norm_elemt", AsOneOp<NormApply>());
  library.impl("batch_norm_backward_reduce", AsOneOp<NormBackwardSums>());
  library.impl("batch_norm_backward_elemt", AsOneOp<NormBackward>());
  library.impl("_fused_rms_norm", AsOneOp<RmsNorm>());
  library.impl("_fused_rms_norm_backward", AsOneOp<RmsNormBackward>());
}

}  // namespace ranktest::internal
