#include "harness/libraries/torch/tensor_watch.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include <ATen/record_function.h>

#include "harness/libraries/torch/op_traits.h"
#include "harness/runner/rank/context.h"
#include "harness/support/base/text.h"
#include "harness/support/os/of_this_thread.h"
#include "harness/support/stacks/threads.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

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

void AddRegionsOf(const c10::IValue& argument, std::vector<ByteRegion>& regions) {
  for (const c10::IValue& value :
       argument.isList() ? argument.toListRef() : c10::ArrayRef<c10::IValue>(argument)) {
    if (auto region = value.isTensor() ? RegionOf(value.toTensor()) : std::nullopt)
      regions.push_back(*region);
  }
}

std::vector<ByteRegion> RegionsWritten(const at::RecordFunction& op) {
  // Copying a schema costs more than most ops, and its name is where it is for good.
  auto& known =
      OfThisThread<std::map<std::pair<const char*, const char*>, std::vector<std::size_t>>>();
  const auto [entry, is_new] = known.try_emplace({op.name(), op.overload_name()});
  if (is_new) {
    const auto schema = op.operator_schema();
    for (std::size_t i = 0; schema && !LeavesDataAlone(op.name()) && i < schema->arguments().size();
         ++i) {
      const c10::AliasInfo* const alias = schema->arguments()[i].alias_info();
      if (alias != nullptr && alias->isWrite()) entry->second.push_back(i);
    }
  }
  std::vector<ByteRegion> regions;
  const auto arguments = op.inputs();
  for (const std::size_t index : entry->second) {
    if (index < arguments.size()) AddRegionsOf(arguments[index], regions);
  }
  return regions;
}

BytesInUse::Accessor ThisThread() {
  thread_local const int id = CurrentThreadId();
  thread_local const bool is_main = id == getpid();
  return {id, is_main, IsBackendThread()};
}

void ReportOp(Misuse misuse, std::optional<Call> call, std::string_view op) {
  if (!call) return;
  CallLog& log = ThisRank().calls();
  log.Report({misuse, std::move(*call),
              std::string(op == "aten::_local_scalar_dense" ? "aten::item" : op),
              log.CallerSite()});
}

// Another library's op may well be one that waits for the call.
void WatchReads(const at::RecordFunction& op, BytesInUse& bytes) {
  const OpTraits* const traits = TraitsOfKernel(op);
  if (traits == nullptr || !std::string_view(op.name()).starts_with("aten::")) return;
  const auto arguments = op.inputs();
  for (std::size_t i = 0; i < std::min(arguments.size(), traits->arguments.size()); ++i) {
    std::vector<ByteRegion> read;
    if (traits->arguments[i] == OpTraits::Argument::kRead) AddRegionsOf(arguments[i], read);
    if (read.empty()) continue;
    ReportOp(Misuse::kReadInFlight,
             bytes.Read(read, i == 0 && traits->picks_elements, ThisThread()), op.name());
  }
}

std::unique_ptr<at::ObserverContext> OnOp(const at::RecordFunction& op) {
  if (IsBackendThread()) return nullptr;
  BytesInUse& bytes = ThisRank().open_calls().bytes();
  if (const std::vector<ByteRegion> written = RegionsWritten(op); !written.empty()) {
    ReportOp(Misuse::kWrittenInFlight,
             bytes.Write(written, WritesSomeElements(op.name()), ThisThread()), op.name());
  }
  WatchReads(op, bytes);
  return nullptr;
}

bool OverlapEachOther(const std::vector<ByteRegion>& regions) {
  RegionIndex earlier;
  return regions.size() > 1 && std::ranges::any_of(regions, [&](const ByteRegion& region) {
           if (earlier.AnyOverlapping(region, [](const auto&...) { return true; })) return true;
           earlier.Insert(0, region);
           return false;
         });
}

// Ops run at full speed while nothing is in flight.
void ObserveOps(bool observe) {
  static const at::CallbackHandle callback = at::addGlobalCallback(
      at::RecordFunctionCallback(OnOp).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  observe ? at::reenableCallback(callback) : at::disableCallback(callback);
}

}  // namespace

bool IsBackendThread() {
  // By its stack, since not every version of libtorch names these threads.
  thread_local const bool gloo_worker = IsCalledFrom("_ZN4c10d16ProcessGroupGloo7runLoopEi");
  return gloo_worker || backend_depth > 0;
}

BackendAtWork::BackendAtWork() { ++backend_depth; }
BackendAtWork::~BackendAtWork() { --backend_depth; }

std::shared_ptr<Shadow> WatchTensors(const Call& call, const Request& request, int member,
                                     Carrier carrier) {
  RankContext& rank = ThisRank();
  BytesInUse& bytes = rank.open_calls().bytes();
  bytes.OnFirstAndLast(ObserveOps);
  using enum BytesInUse::Order;
  BytesInUse::Use use{
      call,
      member,
      FootprintOf(request, member),
      std::make_shared<std::pair<Tensors, Tensors>>(request.inputs, request.outputs),
      carrier == Carrier::kUnknown,
      request.on_emulated_gpu ? kOfEmulatedGpu : kOfNccl};
  if (carrier == Carrier::kGloo || carrier == Carrier::kUnknown) use.order = kOfGloo;
  if (OverlapEachOther(use.footprint.written)) rank.calls().Report({Misuse::kOutputsOverlap, call});
  if (call.misplaced && call.nccl_group != 0) rank.calls().Report({Misuse::kMisplaced, call});

  BytesInUse::Begun begun = bytes.Begin(std::move(use), ThisThread());
  for (Misused& misused : begun.misuses) rank.calls().Report(std::move(misused));

  // valgrind would object to the hash of an output that nothing has written yet.
  if (!begun.alone || (!call.async && call.batch == 0) || request.on_emulated_gpu ||
      carrier > Carrier::kImitatedNccl ||
      IsWrapped(rank.assignment().surroundings, rank.assignment().rank))
    return nullptr;
  auto shadow = std::make_shared<Shadow>(request, member, carrier == Carrier::kImitatedNccl);
  if (shadow->empty()) return nullptr;
  bytes.Guard(call.number, [shadow] { return shadow->IsIntact(); });
  return shadow;
}

}  // namespace ranktest::internal
