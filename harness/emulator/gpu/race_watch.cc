#include "harness/emulator/gpu/race_watch.h"

#include <algorithm>
#include <utility>

#include "harness/support/base/text.h"

namespace ranktest::internal::gpu {
namespace {

Access AccessOf(const Launch& launch, const Operand& operand) {
  Access access{launch, operand.use};
  if (operand.op.empty()) return access;
  access.launch.op = operand.op;
  access.launch.site = operand.site;
  return access;
}

// `uses` has one for each stream.
void KeepLatest(std::vector<Access>& uses, const Access& access) {
  const Tick& tick = access.launch.tick;
  const auto own =
      std::ranges::find(uses, tick.stream, [](const Access& a) { return a.launch.tick.stream; });
  if (own == uses.end()) {
    uses.push_back(access);
  } else if (own->launch.tick.count < tick.count) {
    *own = access;
  }
}

std::string NameForHost(const Allocation& allocation) {
  return std::string(allocation.gpu == kPinned ? "a pinned" : "a managed") + " allocation of " +
         Count(allocation.bytes, "byte");
}

}  // namespace

RaceWatch::RaceWatch(const std::shared_ptr<Observer>& observer)
    : observer_(observer), guards_([this](const Allocation& allocation, const Access& read) {
        const Launch host{{}, kThroughPointer, 0, UINT64_MAX, observer_->Failures()};
        Report(read, {host, {read.use.region, true}}, false,
               [&] { return NameForHost(allocation); });
      }) {}

void RaceWatch::ForgetReports() {
  reported_.clear();
  for (const std::weak_ptr<Allocation>& weak : std::exchange(unguarded_, {})) {
    if (const auto allocation = weak.lock()) allocation->is_left_unguarded = false;
  }
}

void RaceWatch::NoteUses(const Launch& launch, const Operands& operands) {
  for (const Operand& operand : operands) {
    Allocation& allocation = *operand.allocation;
    if (allocation.home && allocation.home != launch.tick.stream &&
        operand.use.extent != Extent::kUnknown)
      KeepLatest(allocation.foreign_uses, AccessOf(launch, operand));
  }
}

void RaceWatch::Guard(const Launch& launch, const Operands& operands) {
  for (const Operand& operand : operands) {
    if (operand.allocation->host_may_use())
      guards_.Guard(operand.allocation, AccessOf(launch, operand));
  }
}

void RaceWatch::Judge(const Node& node, const Operands& operands, Epoch oldest) {
  for (const Operand& operand : operands) {
    const Access access = AccessOf(node.launch, operand);
    const auto memory = [&] { return Describe(operand); };
    Allocation& allocation = *operand.allocation;
    // Not at the allocation already: a wait between that and the first write makes it safe.
    if (access.use.write) {
      for (const Access& earlier : std::exchange(allocation.inherited, {})) {
        if (!node.clock.Knows(earlier.launch.tick)) Report(earlier, access, true, memory);
      }
    }
    for (const Access& other : allocation.log.Add(access, node.clock, oldest))
      Report(other, access, false, memory);
  }
}

bool RaceWatch::JudgeHost(const Launch& launch, const Operand& operand) {
  const std::vector<Access> races = guards_.Conflicts(operand.use);
  for (const Access& earlier : races) {
    Report(earlier, {launch, operand.use}, false, [&] {
      return operand.type.empty() ? NameForHost(*operand.allocation) : Describe(operand);
    });
  }
  if (std::ranges::all_of(races, [](const Access& a) { return a.use.extent == Extent::kUnknown; }))
    return false;
  // The program goes on, and must be able to reach the bytes.
  operand.allocation->is_left_unguarded = true;
  unguarded_.push_back(operand.allocation);
  guards_.Release(*operand.allocation);
  return true;
}

void RaceWatch::OnAllocated(Allocation& allocation, const Event& tail) {
  const auto uses = uses_of_freed_.find(allocation.home->number);
  if (uses == uses_of_freed_.end()) return;
  std::erase_if(uses->second, [&](const Access& use) {
    return use.launch.tick.is_known_to_host() || (tail && tail->clock.Knows(use.launch.tick));
  });
  allocation.inherited = uses->second;
  if (uses->second.empty()) uses_of_freed_.erase(uses);
}

void RaceWatch::OnFreed(Allocation& allocation) {
  if (allocation.host_may_use()) guards_.Release(allocation);
  for (const Access& use : std::exchange(allocation.foreign_uses, {})) {
    if (std::ranges::count(allocation.recorded, use.launch.tick.stream.get()) == 0)
      KeepLatest(uses_of_freed_[allocation.home->number], use);
  }
}

void RaceWatch::Report(Access earlier, Access later, bool through_reuse,
                       const std::function<std::string()>& memory) {
  using Kind = BadAccess::Kind;
  if (earlier.launch.number > later.launch.number && !through_reuse) std::swap(earlier, later);
  const Timeline* const first = earlier.launch.tick.stream.get();
  const Timeline* const second = later.launch.tick.stream.get();
  Kind kind = second == nullptr ? Kind::kRaceWithHost : Kind::kRace;
  if (through_reuse) kind = Kind::kReuse;
  if (earlier.use.extent == Extent::kUnknown || later.use.extent == Extent::kUnknown)
    kind = Kind::kPossible;
  const auto [low, high] = std::minmax(earlier.launch.site, later.launch.site);
  const bool is_known = IsWarning(kind) && (reported_.contains({low, high, Kind::kRace}) ||
                                            reported_.contains({low, high, Kind::kRaceWithHost}));
  if (is_known || !reported_.emplace(low, high, kind).second) return;
  // Ranks that have one GPU each then say the same.
  const bool names_gpus = second != nullptr && first->info.gpu != second->info.gpu;
  const auto describe = [&](const Access& access, const Timeline* stream) {
    MemoryUse use{"the host", access.use.write, std::string(access.launch.op), access.launch.site};
    if (stream == nullptr) return use;
    use.stream =
        stream->info.name + (names_gpus ? " of cuda:" + std::to_string(stream->info.gpu) : "");
    use.by_group = stream->info.kind == StreamInfo::Kind::kOfGroup;
    return use;
  };
  observer_->OnRace({kind, memory(), describe(earlier, first), describe(later, second),
                     later.launch.failures_before});
}

}  // namespace ranktest::internal::gpu
