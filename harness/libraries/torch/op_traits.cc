#include "harness/libraries/torch/op_traits.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string_view>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// Whether the op, or the one whose form in place it is, has its name between two of these spaces.
bool IsAmong(const c10::FunctionSchema& schema, std::string_view names) {
  constexpr std::string_view kSpace = "aten::";
  std::string name = schema.name();
  if (name.ends_with('_')) name.pop_back();
  return name.starts_with(kSpace) && Contains(names, " " + name.substr(kSpace.size()) + " ");
}

OpTraits::Kind KindOf(const c10::OperatorHandle& op) {
  using enum OpTraits::Kind;
  static const auto& by_name = *new std::map<std::string_view, OpTraits::Kind>{
      {"aten::empty", kMetadata},
      {"aten::empty_strided", kMetadata},
      {"aten::resize_", kMetadata},
      {"aten::set_", kMetadata},
      {"aten::is_set_to", kMetadata},
      {"aten::index", kIndexing},
      {"aten::_index_put_impl_", kIndexing},
      {"aten::repeat_interleave", kRepeat},
      {"aten::histc", kHistogram},
      {"aten::equal", kEqual},
      {"aten::masked_fill_", kFill},
      {"aten::index_fill_", kFill},
      // These wait on an H100, or by their docstrings.
      {"aten::_linalg_eigh", kWaitsForValues},
      {"aten::linalg_eig", kWaitsForStream},
      {"aten::linalg_eigvals", kWaitsForStream},
      {"aten::_linalg_eigvals", kWaitsForStream},
      {"aten::_linalg_svd", kWaitsForValues},
      {"aten::linalg_ldl_solve", kWaitsForStream},
      {"aten::linalg_matrix_exp", kWaitsForValues},
      {"aten::_unique", kWaitsForStream},
      {"aten::native_batch_norm", kBatchNorm},
      {"aten::native_layer_norm", kLayerNorm},
      {"aten::_fused_adam_", kFusedAdam},
      {"aten::_fused_adamw_", kFusedAdam},
      {"aten::_softmax", kSoftmax},
      {"aten::_log_softmax", kSoftmax},
      {"aten::_softmax_backward_data", kSoftmaxBackward},
      {"aten::_log_softmax_backward_data", kSoftmaxBackward}};
  const c10::FunctionSchema& schema = op.schema();
  if (const auto found = by_name.find(schema.name()); found != by_name.end()) {
    const bool is_softmax = found->second == kSoftmax || found->second == kSoftmaxBackward;
    return is_softmax && !schema.overload_name().empty() ? kPlain : found->second;
  }
  // By its docstring: it checks that no deviation is negative.
  if (schema.name() == "aten::normal" &&
      schema.arguments().at(1).type()->kind() == c10::TypeKind::TensorType)
    return kWaitsForStream;
  const c10::AliasInfo* const result =
      schema.returns().empty() ? nullptr : schema.returns().front().alias_info();
  if (result != nullptr && !result->isWrite()) return kView;
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output)
             ? kWaitsForStream
             : kPlain;
}

// Those to which one might give a scalar, and that native_functions.yaml does not exempt from the
// check of devices.
bool ChecksAllDevices(const c10::FunctionSchema& schema) {
  return IsAmong(schema,
                 " _prelu_kernel addbmm addmm addmv addr baddbmm bucketize cat clamp clamp_max "
                 "clamp_min complex equal gather huber_loss index_add index_copy index_reduce "
                 "index_select isin logaddexp masked_scatter masked_select nll_loss_forward normal "
                 "polar put scatter scatter_add scatter_reduce searchsorted take ") &&
         !schema.arguments().back().is_out();
}

OpTraits::Argument RoleOf(const c10::FunctionSchema& schema, const c10::Argument& argument) {
  const auto* const optional = argument.type()->castRaw<c10::OptionalType>();
  if (optional != nullptr && optional->getElementType()->kind() == c10::TypeKind::GeneratorType)
    return OpTraits::Argument::kGenerator;
  if (argument.alias_info() != nullptr && argument.alias_info()->isWrite())
    return OpTraits::Argument::kWritten;
  // A kernel follows their pointers.
  const bool is_for_kernel = schema.name().starts_with("aten::") &&
                             Contains(" found_inf grad_scale index scale_a scale_b state_steps ",
                                      " " + argument.name() + " ");
  return is_for_kernel || ChecksAllDevices(schema) ? OpTraits::Argument::kOnlyOfGpu
                                                   : OpTraits::Argument::kRead;
}

bool IsTensors(const c10::Argument& result) {
  return *result.type() == *c10::TensorType::get() || *result.type() == *c10::ListType::ofTensors();
}

std::string_view InPlaceName(const c10::FunctionSchema& schema) {
  static auto& mutex = *new std::mutex;
  static auto& names = *new std::set<std::string>;
  if (schema.arguments().empty() || !schema.arguments().back().is_out()) return {};
  const std::scoped_lock lock(mutex);
  return *names.insert(schema.name() + "_").first;
}

// Both tables follow the dtypes that PyTorch's op_db lists. tests/frontends/python/sweep_ops.py
// tries them.
using DtypesOfOps = std::pair<Dtypes, std::string_view>;
constexpr Dtypes kHalves = BitOf(at::kHalf) | BitOf(at::kBFloat16);
constexpr Dtypes kFloat8 = BitOf(at::kFloat8_e4m3fn) | BitOf(at::kFloat8_e4m3fnuz) |
                           BitOf(at::kFloat8_e5m2) | BitOf(at::kFloat8_e5m2fnuz);
constexpr Dtypes kWholeNumbers = BitOf(at::kBool) | BitOf(at::kByte) | BitOf(at::kChar) |
                                 BitOf(at::kShort) | BitOf(at::kInt) | BitOf(at::kLong);

constexpr auto kLackedByCpu = std::to_array<DtypesOfOps>(
    {{BitOf(at::kComplexHalf),
      " acos acosh angle asin asinh atan atanh cos cosh div exp lerp log logaddexp pow prod "
      "rsqrt sigmoid sin sinh sqrt sum tan tanh trace _fft_c2c _fft_c2r "},
     {kHalves,
      " _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward avg_pool3d avg_pool3d_backward "
      "multi_margin_loss multi_margin_loss_backward multilabel_margin_loss_forward "
      "multilabel_margin_loss_backward _fft_r2c "},
     {BitOf(at::kHalf), " rrelu_with_noise "},
     {kFloat8, " scatter "},
     {BitOf(at::kBool), " abs trace "}});

constexpr auto kLackedByGpu = std::to_array<DtypesOfOps>(
    {{kWholeNumbers,
      " addbmm addmm addmv baddbmm bmm dot mm vdot convolution avg_pool2d avg_pool3d "
      "max_pool2d_with_indices max_pool3d_with_indices native_dropout_backward upsample_bicubic2d "
      "upsample_bilinear2d _upsample_bicubic2d_aa _upsample_bilinear2d_aa "},
     {kFloat8, " addmm baddbmm bmm mm mul "},
     {kHalves, " histc igamma igammac "}});

Dtypes DtypesOf(const c10::OperatorHandle& op, std::span<const DtypesOfOps> table) {
  Dtypes all = 0;
  for (const auto& [dtypes, ops] : table) all |= IsAmong(op.schema(), ops) ? dtypes : 0;
  return all;
}

}  // namespace

OpTraits TraitsOf(const c10::OperatorHandle& op) {
  constexpr auto kPickers = std::to_array<std::string_view>(
      {"aten::index", "aten::_index_put", "aten::gather", "aten::scatter", "aten::masked_",
       "aten::take", "aten::narrow_copy", "aten::put_", "aten::_embedding_bag",
       "aten::embedding_renorm_"});
  const std::string& name = op.schema().name();
  OpTraits traits{KindOf(op),
                  StartsWithAny(name, kPickers),
                  name.starts_with("aten::"),
                  std::ranges::all_of(op.schema().returns(), IsTensors),
                  {},
                  InPlaceName(op.schema()),
                  DtypesOf(op, kLackedByCpu),
                  DtypesOf(op, kLackedByGpu)};
  for (const c10::Argument& argument : op.schema().arguments())
    traits.arguments.push_back(RoleOf(op.schema(), argument));
  return traits;
}

}  // namespace ranktest::internal
