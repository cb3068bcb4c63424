#include "harness/libraries/torch/device/kernel_rules.h"

#include <ATen/Context.h>
#include <ATen/core/Reduction.h>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

using torch::jit::Stack;

// By the docstring of use_deterministic_algorithms(), as far as the versions agree.
bool HasNoDeterministicKernel(std::string_view op, const Stack& given) {
  // nll_loss2d_forward(self, target, weight, reduction, ...), bincount(self, weights, ...),
  // put_(self, index, source, accumulate), and _embedding_bag_backward(), whose mode 2 is max.
  if (op == "nll_loss2d_forward") return given[3].toInt() != at::Reduction::None;
  if (op == "bincount") return !given[1].isNone() && given[1].toTensor().defined();
  if (op == "put_") return given[3].toBool();
  if (op == "_embedding_bag_backward") return given[8].toInt() == 2;
  if (op == "histc") return given[0].toTensor().is_floating_point();
  constexpr std::string_view kEnd = "_backward";
  return op.ends_with(kEnd) &&
         Contains(
             " _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d avg_pool3d "
             "fractional_max_pool2d fractional_max_pool3d grid_sampler_2d grid_sampler_3d "
             "reflection_pad1d reflection_pad3d upsample_bicubic2d upsample_linear1d "
             "upsample_trilinear3d ",
             " " + std::string(op.substr(0, op.size() - kEnd.size())) + " ");
}

bool HaveOneLayout(const at::Tensor& one, const at::Tensor& other) {
  if (one.sizes() != other.sizes() || !other.is_non_overlapping_and_dense()) return false;
  for (int dim = 0; dim < one.dim(); ++dim) {
    if (one.size(dim) != 1 && one.stride(dim) != other.stride(dim)) return false;
  }
  return true;
}

// The CPU's would pair the elements in the order of their memory, and say nothing.
void CheckFusedOptimizer(const c10::FunctionSchema& schema, const Stack& given) {
  const std::vector<at::Tensor> parameters = given[0].toTensorVector();
  for (std::size_t i = 0; i < given.size(); ++i) {
    const std::string& name = schema.arguments()[i].name();
    if (!given[i].isTensorList() || name == "state_steps") continue;
    const std::vector<at::Tensor> others = given[i].toTensorVector();
    for (std::size_t at = 0; at < std::min(parameters.size(), others.size()); ++at) {
      TORCH_CHECK(HaveOneLayout(parameters[at], others[at]), "In ", schema.name(), ", params and ",
                  name, " must have same dtype, device, and layout, with no gaps. Parameter ", at,
                  " has the strides ", parameters[at].strides(), ", and its part of ", name,
                  " has ", others[at].strides(), ".");
    }
  }
}

// As on a GPU that has it: the checks of meta_scaled_mm() in _meta_registrations.py.
void CheckScaledProduct(const at::Tensor& left, const at::Tensor& right) {
  if (left.dim() != 2 || right.dim() != 2 || left.numel() == 0 || right.numel() == 0) return;
  TORCH_CHECK(left.stride(1) == 1 && right.stride(0) == 1,
              "On a GPU, _scaled_mm needs a first matrix that is row-major, and a second that is "
              "column-major.");
  TORCH_CHECK(
      right.size(0) % 16 == 0 && right.size(1) % 16 == 0,
      "On a GPU, _scaled_mm needs a second matrix whose sizes are divisible by 16, and not ",
      right.sizes(), ".");
  TORCH_CHECK(left.scalar_type() != at::kFloat8_e5m2 || right.scalar_type() != at::kFloat8_e5m2,
              "On a GPU, _scaled_mm does not multiply two matrices of Float8_e5m2.");
}

}  // namespace

void ApplyKernelRules(const c10::OperatorHandle& op, const Stack& arguments) {
  constexpr std::string_view kSpace = "aten::";
  std::string_view name = op.schema().name();
  if (!name.starts_with(kSpace)) return;
  name.remove_prefix(kSpace.size());
  if (at::globalContext().deterministicAlgorithms() && HasNoDeterministicKernel(name, arguments))
    at::Context::alertNotDeterministic("On a GPU, " + op.schema().name());
  if (name.starts_with("_fused_ada") || name == "_fused_sgd_")
    CheckFusedOptimizer(op.schema(), arguments);
  if (name == "_scaled_mm") CheckScaledProduct(arguments[0].toTensor(), arguments[1].toTensor());
}

}  // namespace ranktest::internal
