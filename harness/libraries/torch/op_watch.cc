#include "harness/libraries/torch/op_watch.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include <ATen/record_function.h>

#include "harness/libraries/torch/op_traits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/of_this_thread.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

std::array<std::atomic<void (*)(const WatchedOp&)>, static_cast<std::size_t>(OpWatcher::kCount)>
    watchers{};
thread_local int backend_depth = 0;

// Their schemas mark an argument as written, but they change at most its metadata.
bool LeavesDataAlone(std::string_view op) {
  constexpr auto kOps = std::to_array<std::string_view>(
      {"aten::as_strided_", "aten::detach_", "aten::record_stream", "aten::rename_",
       "aten::requires_grad_", "aten::resize_", "aten::resize_as_", "aten::_resize_output_",
       "aten::retain_grad", "aten::set_", "aten::set_data", "aten::squeeze_", "aten::swapaxes_",
       "aten::swapdims_", "aten::t_", "aten::transpose_", "aten::unsqueeze_"});
  // Communication calls are compared with each other when they reach the backend.
  return Contains(op.substr(0, op.find(':')), "c10d") || std::ranges::find(kOps, op) != kOps.end();
}

// Which elements these write depends on an index or a mask.
bool WritesSomeElements(std::string_view op) {
  constexpr auto kParts = std::to_array<std::string_view>({"index_", "masked_", "scatter_",
                                                           "::put_", "::fill_diagonal_", "::tril_",
                                                           "::triu_", "embedding_renorm_"});
  return op.ends_with('_') &&
         std::ranges::any_of(kParts, [&](auto part) { return Contains(op, part); });
}

struct KnownOp {
  const c10::FunctionSchema* schema = nullptr;
  OpTraits traits;
  bool touches_data = false;
  bool writes = false;
  bool writes_some_elements = false;
};

// Finding a schema costs more than most ops, and its name is where it is for good.
const KnownOp& LookUp(const at::RecordFunction& call) {
  // These have no kernel of the CPU's, and yet call no op that reads their arguments.
  constexpr auto kOthers = std::to_array<std::string_view>({"aten::copy_", "aten::convolution"});
  auto& all = OfThisThread<std::map<std::pair<const char*, const char*>, KnownOp>>();
  const auto [entry, is_new] = all.try_emplace({call.name(), call.overload_name()});
  KnownOp& known = entry->second;
  const auto op = is_new
                      ? c10::Dispatcher::singleton().findSchema({call.name(), call.overload_name()})
                      : std::nullopt;
  if (!op) return known;
  known.schema = &op->schema();
  known.traits = TraitsOf(*op);
  known.touches_data = known.traits.kind != OpTraits::Kind::kView &&
                       known.traits.kind != OpTraits::Kind::kMetadata &&
                       (op->hasKernelForDispatchKey(c10::DispatchKey::CPU) ||
                        std::ranges::count(kOthers, call.name()) > 0);
  known.writes = !LeavesDataAlone(call.name());
  known.writes_some_elements = WritesSomeElements(call.name());
  return known;
}

std::unique_ptr<at::ObserverContext> OnOp(const at::RecordFunction& call) {
  if (IsBackendThread()) return nullptr;
  const KnownOp& known = LookUp(call);
  const auto arguments = call.inputs();
  WatchedOp op{call.name(), known.touches_data, false,
               {},          known.schema,       {arguments.data(), arguments.size()}};
  for (std::size_t i = 0; i < std::min(arguments.size(), known.traits.arguments.size()); ++i) {
    const bool write = known.traits.arguments[i] == OpTraits::Argument::kWritten;
    const bool is_picked =
        write ? known.writes_some_elements : i == 0 && known.traits.picks_elements;
    for (const c10::IValue& value : arguments[i].isList()
                                        ? arguments[i].toListRef()
                                        : c10::ArrayRef<c10::IValue>(arguments[i])) {
      // Those that torch.compile traces have no bytes.
      if (!value.isTensor() || value.toTensor().unsafeGetTensorImpl()->has_symbolic_sizes_strides())
        continue;
      op.involves_gpu = op.involves_gpu || value.toTensor().is_cuda();
      if (write ? known.writes : known.touches_data)
        op.uses.insert(write ? op.uses.begin() : op.uses.end(),
                       {&value.toTensor(), write, is_picked});
    }
  }
  for (const auto& watcher : watchers) {
    if (const auto see = watcher.load(); see != nullptr && !op.uses.empty()) see(op);
  }
  return nullptr;
}

}  // namespace

bool IsBackendThread() {
  // By its stack, since not every version of libtorch names these threads.
  thread_local const bool gloo_worker = IsCalledFrom("_ZN4c10d16ProcessGroupGloo7runLoopEi");
  return gloo_worker || backend_depth > 0;
}

BackendAtWork::BackendAtWork() { ++backend_depth; }
BackendAtWork::~BackendAtWork() { --backend_depth; }

void WatchOps(OpWatcher who, void (*see)(const WatchedOp&)) {
  static auto& mutex = *new std::mutex;
  const std::scoped_lock lock(mutex);
  if (watchers.at(static_cast<std::size_t>(who)).exchange(see) == see) return;
  static const at::CallbackHandle callback = at::addGlobalCallback(
      at::RecordFunctionCallback(OnOp).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  const bool is_wanted =
      std::ranges::any_of(watchers, [](const auto& watcher) { return watcher.load() != nullptr; });
  is_wanted ? at::reenableCallback(callback) : at::disableCallback(callback);
}

}  // namespace ranktest::internal
