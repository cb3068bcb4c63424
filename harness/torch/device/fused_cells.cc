// The cells of LSTM and GRU, which libtorch fuses only for CUDA, written with other ops.

#include <ATen/ATen.h>
#include <torch/library.h>

#include "harness/torch/device/kernels.h"

namespace ranktest::internal {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

Tensor Plus(const Tensor& tensor, const OptionalTensor& other) {
  return other && other->defined() ? tensor + *other : tensor;
}

// The last result is what the backward needs.
std::tuple<Tensor, Tensor, Tensor> LstmCell(const Tensor& input, const Tensor& hidden,
                                            const Tensor& state, const OptionalTensor& input_bias,
                                            const OptionalTensor& hidden_bias) {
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

}  // namespace

void RegisterFusedCells() {
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  library.impl("_thnn_fused_lstm_cell", LstmCell);
  library.impl("_thnn_fused_lstm_cell_backward_impl", LstmCellBackward);
  library.impl("_thnn_fused_gru_cell", GruCell);
  library.impl("_thnn_fused_gru_cell_backward", GruCellBackward);
}

}  // namespace ranktest::internal
