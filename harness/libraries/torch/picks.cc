#include "harness/libraries/torch/picks.h"

#include <ATen/ATen.h>

#include "harness/libraries/torch/op_watch.h"

namespace ranktest::internal {
namespace {

// Reads from a tensor those elements that the op reads or writes.
using Pick = std::function<at::Tensor(const at::Tensor&)>;

Pick PickOf(const c10::FunctionSchema& schema, std::span<const c10::IValue> views) {
  const auto position = [&](const char* name) { return schema.argumentIndexWithName(name); };
  const auto copy = [&](int at) { return views[static_cast<std::size_t>(at)].toTensor().clone(); };
  if (const auto at = position("mask"))
    return [mask = copy(*at)](const at::Tensor& all) { return all.masked_select(mask); };
  if (position("indices") == 1 && views[1].isList()) {
    c10::List<std::optional<at::Tensor>> indices;
    for (const c10::IValue& item : views[1].toListRef())
      indices.push_back(item.isTensor() && item.toTensor().defined()
                            ? std::optional(item.toTensor().clone())
                            : std::nullopt);
    return [indices](const at::Tensor& all) { return all.index(indices); };
  }
  const auto at = position("index");
  if (!at) return nullptr;
  if (position("dim") != 1)
    return [index = copy(*at)](const at::Tensor& all) { return all.take(index); };
  if (!views[1].isInt()) return nullptr;
  return [index = copy(*at), dim = views[1].toInt(),
          picks_slices = schema.name().starts_with("aten::index_")](const at::Tensor& all) {
    return picks_slices ? all.index_select(dim, index.remainder(all.size(dim)))
                        : all.gather(dim, index);
  };
}

struct Layout {
  std::uintptr_t first;
  std::int64_t element;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
};

ByteRuns FindRuns(const Layout& layout, const Pick& pick) {
  const BackendAtWork unwatched;
  at::Tensor offsets = pick(at::zeros({}, at::kLong).expand(layout.sizes));
  for (std::size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    std::vector<std::int64_t> shape(layout.sizes.size(), 1);
    shape[dim] = -1;
    offsets =
        offsets +
        pick(
            (at::arange(layout.sizes[dim]) * layout.strides[dim]).view(shape).expand(layout.sizes));
  }
  offsets = std::get<0>(offsets.flatten().sort()).mul(layout.element);
  ByteRuns runs;
  for (const std::int64_t offset : std::span(offsets.const_data_ptr<std::int64_t>(),
                                             static_cast<std::size_t>(offsets.numel()))) {
    const std::uintptr_t begin = layout.first + static_cast<std::uintptr_t>(offset);
    if (runs.empty() || runs.back().second < begin) runs.emplace_back(begin, 0);
    runs.back().second = begin + static_cast<std::uintptr_t>(layout.element);
  }
  return runs;
}

}  // namespace

std::shared_ptr<const std::function<ByteRuns()>> FinderOfPicks(const c10::FunctionSchema& schema,
                                                               const c10::IValue& self,
                                                               std::span<const c10::IValue> views) {
  const Pick pick = self.isTensor() && self.toTensor().dim() > 0 ? PickOf(schema, views) : nullptr;
  if (!pick) return nullptr;
  const at::Tensor& tensor = self.toTensor();
  const Layout layout{reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()),
                      tensor.element_size(), tensor.sizes().vec(), tensor.strides().vec()};
  return std::make_shared<const std::function<ByteRuns()>>(
      [layout, pick, runs = std::optional<ByteRuns>()]() mutable {
        try {
          if (!runs) runs = FindRuns(layout, pick);
        } catch (const c10::Error&) {
          runs.emplace();  // The op has taken an index that its reading kin refuses.
        }
        return *runs;
      });
}

}  // namespace ranktest::internal
