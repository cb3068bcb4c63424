#include "harness/torch/write_watch.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "harness/model/text.h"
#include "harness/os/unwind.h"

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

}  // namespace

bool IsBackendThread() {
  // By its stack, since not every version of libtorch names these threads.
  thread_local const bool gloo_worker = IsCalledFrom("_ZN4c10d16ProcessGroupGloo7runLoopEi");
  return gloo_worker || backend_depth > 0;
}

BackendAtWork::BackendAtWork() { ++backend_depth; }
BackendAtWork::~BackendAtWork() { --backend_depth; }

WriteWatch& WriteWatch::Get() {
  static auto* const watch = new WriteWatch;
  return *watch;
}

WriteWatch::WriteWatch()
    : callback_(at::addGlobalCallback(
          at::RecordFunctionCallback(
              [](const at::RecordFunction& op) -> std::unique_ptr<at::ObserverContext> {
                if (!IsBackendThread()) Get().OnOp(op);
                return nullptr;
              })
              .needsInputs(true)
              .scopes({at::RecordScope::FUNCTION}))) {
  // Ops run at full speed while nothing is in flight.
  at::disableCallback(callback_);
}

void WriteWatch::Begin(const Call& call, const Request& request, int group_rank) {
  Flight flight{call, Footprint(request, group_rank), request.inputs, {}};
  flight.held.insert(flight.held.end(), request.outputs.begin(), request.outputs.end());
  Accuse(std::string(CallName(call.kind)) + " on another group", [&](const Flight& other) {
    return other.call.group != call.group && flight.footprint.Writes(other.footprint);
  });
  if (call.batch != 0 && IsPointToPoint(call.kind) && call.peer != group_rank) {
    // The transfers of a batch run at once.
    const auto in_batch = [&](const Flight& other) {
      return other.call.group == call.group && other.call.batch == call.batch &&
             IsPointToPoint(other.call.kind);
    };
    Accuse("a recv in the same batch", [&](const Flight& other) {
      return in_batch(other) &&
             (flight.footprint.Writes(other.footprint) || other.footprint.Writes(flight.footprint));
    });
  }
  const std::scoped_lock lock(mutex_);
  if (flights_.empty()) at::reenableCallback(callback_);
  flights_.emplace(call.number, std::move(flight));
}

void WriteWatch::EndWith(std::uint64_t number, FuturePointer future) {
  const std::scoped_lock lock(mutex_);
  if (const auto flight = flights_.find(number); flight != flights_.end())
    flight->second.future = std::move(future);
}

void WriteWatch::End(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  if (flights_.erase(number) != 0 && flights_.empty()) at::disableCallback(callback_);
}

void WriteWatch::OnOp(const at::RecordFunction& op) {
  const std::vector<ByteRegion> written = RegionsWritten(op);
  if (written.empty()) return;
  const bool partial = WritesSomeElements(op.name());
  Accuse(op.name(), [&](const Flight& flight) {
    return std::ranges::any_of(written, [&](const ByteRegion& target) {
      return flight.footprint.Any([&](const ByteRegion& used) {
        return partial ? used.Covers(target) : used.Overlaps(target);
      });
    });
  });
}

template <typename Predicate>
void WriteWatch::Accuse(const std::string& writer, Predicate is_hit) {
  std::unique_lock lock(mutex_);
  // A future wakes its waiters before it runs the callback that ends the flight.
  const auto hit = std::ranges::find_if(flights_, [&](const auto& entry) {
    return !(entry.second.future && entry.second.future->completed()) && is_hit(entry.second);
  });
  if (hit == flights_.end()) return;
  const Call call = hit->second.call;
  lock.unlock();
  End(call.number);
  RankContext& rank = ThisRank();
  rank.uplink().Send(Misused{Misuse::kWrittenInFlight, call, writer, rank.calls().CallerSite()});
}

}  // namespace ranktest::internal
