#include "harness/libraries/torch/device/wide_call.h"

#include <span>

#include <ATen/ATen.h>
#include <ATen/native/Resize.h>

namespace ranktest::internal {
namespace {

at::ScalarType Wider(at::ScalarType dtype) {
  if (dtype == at::kBool) return at::kByte;
  return c10::isComplexType(dtype) ? at::kComplexFloat : at::kFloat;
}

// Of a result that was computed from a `narrow` dtype.
at::ScalarType Narrower(at::ScalarType wide, at::ScalarType narrow) {
  if (wide == Wider(narrow)) return narrow;
  if (narrow == at::kComplexHalf && wide == at::kFloat) return at::kHalf;
  return narrow == at::kHalf && wide == at::kComplexFloat ? at::kComplexHalf : wide;
}

// The dtype of a tensor, or the one that an argument asks for.
at::ScalarType DtypeIn(const c10::Argument& argument, const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) return value.toTensor().scalar_type();
  return value.isInt() && argument.name() == "dtype" ? value.toScalarType()
                                                     : at::ScalarType::Undefined;
}

}  // namespace

bool CallWidened(const c10::OperatorHandle& op, Dtypes lacked, torch::jit::Stack& values) {
  if (lacked == 0) return false;
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  std::optional<at::ScalarType> narrow;
  bool has_wide = false;
  std::vector<std::pair<at::Tensor, at::Tensor>> written;  // Each with its copy.
  for (std::size_t i = 0; i < values.size(); ++i) {
    const at::ScalarType dtype = DtypeIn(arguments[i], values[i]);
    if ((BitOf(dtype) & lacked) == 0) {
      const bool is_scalar = values[i].isTensor() && values[i].toTensor().dim() == 0;
      has_wide = has_wide || (!is_scalar && (dtype == at::kFloat || dtype == at::kComplexFloat));
      continue;
    }
    narrow = dtype;
    if (!values[i].isTensor()) {
      values[i] = Wider(dtype);
      continue;
    }
    const at::Tensor given = values[i].toTensor();
    values[i] = given.to(Wider(dtype));
    if (arguments[i].alias_info() != nullptr) written.emplace_back(given, values[i].toTensor());
  }
  if (!narrow) return false;
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &values);
  for (const auto& [given, copy] : written) {
    at::native::resize_output(given, copy.sizes());
    given.copy_(copy);
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const at::Tensor result = values[i].toTensor();
    for (const auto& [given, copy] : written) {
      if (copy.is_same(result)) values[i] = given;
    }
    if (!has_wide && op.schema().returns()[i].alias_info() == nullptr)
      values[i] = result.to(Narrower(result.scalar_type(), *narrow));
  }
  return true;
}

void CallWithWideStates(const c10::OperatorHandle& op, torch::jit::Stack& values) {
  // _fused_adam_(params, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs, ...)
  const std::vector<at::Tensor> parameters = values[0].toTensorVector();
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  for (c10::IValue& list : std::span(values).subspan(2, 3)) {
    std::vector<at::Tensor> states = list.toTensorVector();
    for (at::Tensor& state : states) {
      if (state.scalar_type() == at::kBFloat16 && parameters.at(0).scalar_type() == at::kFloat)
        state = written.emplace_back(state, state.to(at::kFloat)).second;
    }
    list = std::move(states);
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &values);
  for (const auto& [given, copy] : written) given.copy_(copy);
}

}  // namespace ranktest::internal
