#include "harness/torch/tensor_watch.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include <ATen/record_function.h>

#include "harness/base/text.h"
#include "harness/rank/context.h"
#include "harness/stacks/threads.h"
#include "harness/stacks/unwind.h"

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

std::vector<ByteRegion> RegionsWritten(const at::RecordFunction& op) {
  // Copying a schema costs more than most ops, and its name is where it is for good.
  thread_local std::map<std::pair<const char*, const char*>, std::vector<std::size_t>> known;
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
  const auto add = [&](const c10::IValue& value) {
    if (auto region = value.isTensor() ? RegionOf(value.toTensor()) : std::nullopt)
      regions.push_back(*region);
  };
  const auto arguments = op.inputs();
  for (const std::size_t index : entry->second) {
    if (index >= arguments.size()) continue;
    const c10::IValue& argument = arguments[index];
    argument.isList() ? static_cast<void>(std::ranges::for_each(argument.toListRef(), add))
                      : add(argument);
  }
  return regions;
}

BytesInUse::Writer ThisThread() {
  thread_local const int id = CurrentThreadId();
  thread_local const bool is_main = id == getpid();
  return {id, is_main, IsBackendThread()};
}

void ReportWrite(const Call& call, const std::string& writer) {
  RankContext& rank = ThisRank();
  rank.uplink().Send(Misused{Misuse::kWrittenInFlight, call, writer, rank.calls().CallerSite()});
}

std::unique_ptr<at::ObserverContext> OnOp(const at::RecordFunction& op) {
  if (IsBackendThread()) return nullptr;
  const std::vector<ByteRegion> written = RegionsWritten(op);
  if (written.empty()) return nullptr;
  BytesInUse& bytes = ThisRank().open_calls().bytes();
  if (const auto call = bytes.Write(written, WritesSomeElements(op.name()), ThisThread()))
    ReportWrite(*call, op.name());
  return nullptr;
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

void WatchTensors(const Call& call, const Request& request, int member, bool unknown_backend) {
  BytesInUse& bytes = ThisRank().open_calls().bytes();
  bytes.OnFirstAndLast(ObserveOps);
  const auto tensors =
      std::make_shared<std::pair<Tensors, Tensors>>(request.inputs, request.outputs);
  for (const BytesInUse::Conflict& conflict : bytes.Begin(
           {call, member, FootprintOf(request, member), tensors, unknown_backend}, ThisThread()))
    ReportWrite(conflict.call, conflict.writer);
}

}  // namespace ranktest::internal
