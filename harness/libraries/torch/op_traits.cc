#include "harness/libraries/torch/op_traits.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>
#include <string_view>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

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
      // Their docstrings say that they wait, or the size of a result depends on the data.
      {"aten::_linalg_eigh", kWaitsForStream},
      {"aten::linalg_eig", kWaitsForStream},
      {"aten::linalg_eigvals", kWaitsForStream},
      {"aten::_linalg_eigvals", kWaitsForStream},
      {"aten::_linalg_svd", kWaitsForStream},
      {"aten::_unique", kWaitsForStream},
      {"aten::native_batch_norm", kBatchNorm},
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
  constexpr auto kProducts = std::to_array<std::string_view>(
      {"aten::mm", "aten::addmm", "aten::addmm_", "aten::bmm", "aten::baddbmm", "aten::baddbmm_",
       "aten::addbmm", "aten::addbmm_", "aten::addmv", "aten::addmv_", "aten::dot", "aten::vdot"});
  if (std::ranges::count(kProducts, schema.name()) > 0) return kProduct;
  const c10::AliasInfo* const result =
      schema.returns().empty() ? nullptr : schema.returns().front().alias_info();
  if (result != nullptr && !result->isWrite()) return kView;
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output)
             ? kWaitsForStream
             : kPlain;
}

OpTraits::Argument RoleOf(const c10::Argument& argument) {
  const auto* const optional = argument.type()->castRaw<c10::OptionalType>();
  if (optional != nullptr && optional->getElementType()->kind() == c10::TypeKind::GeneratorType)
    return OpTraits::Argument::kGenerator;
  if (argument.name() == "index") return OpTraits::Argument::kIndex;
  const bool written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
  return written ? OpTraits::Argument::kWritten : OpTraits::Argument::kRead;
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

// By the dtypes that PyTorch's op_db lists for CUDA. tests/frontends/python/sweep_ops.py tries
// them.
Dtypes DtypesThatCpuLacks(const c10::OperatorHandle& op) {
  constexpr auto kLists = std::to_array<std::pair<Dtypes, std::string_view>>(
      {{BitOf(at::kComplexHalf),
        " acos acosh angle asin asinh atan atanh cos cosh div exp lerp log logaddexp pow prod "
        "rsqrt sigmoid sin sinh sqrt sum tan tanh trace _fft_c2c _fft_c2r "},
       {BitOf(at::kHalf) | BitOf(at::kBFloat16),
        " _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward avg_pool3d avg_pool3d_backward "
        "multi_margin_loss multi_margin_loss_backward multilabel_margin_loss_forward "
        "multilabel_margin_loss_backward _fft_r2c "},
       {BitOf(at::kHalf), " rrelu_with_noise "},
       {BitOf(at::kBool), " abs trace "}});
  std::string name = op.schema().name();
  if (!name.starts_with("aten::")) return 0;
  if (name.ends_with('_')) name.pop_back();
  Dtypes lacked = 0;
  for (const auto& [dtypes, ops] : kLists)
    lacked |= Contains(ops, " " + name.substr(name.rfind(':') + 1) + " ") ? dtypes : 0;
  return lacked;
}

}  // namespace

OpTraits TraitsOf(const c10::OperatorHandle& op) {
  constexpr auto kPickers = std::to_array<std::string_view>(
      {"aten::index", "aten::_index_put", "aten::gather", "aten::scatter", "aten::masked_",
       "aten::take", "aten::narrow_copy", "aten::put_", "aten::_embedding_bag",
       "aten::embedding_renorm_"});
  const std::string& name = op.schema().name();
  OpTraits traits{
      KindOf(op),
      std::ranges::any_of(kPickers, [&](auto start) { return name.starts_with(start); }),
      name.starts_with("aten::") && std::ranges::all_of(op.schema().returns(), IsTensors),
      {},
      InPlaceName(op.schema()),
      DtypesThatCpuLacks(op)};
  for (const c10::Argument& argument : op.schema().arguments())
    traits.arguments.push_back(RoleOf(argument));
  return traits;
}

}  // namespace ranktest::internal
