#include "harness/emulator/gpu/race_watch.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "harness/support/base/text.h"

namespace ranktest::internal::gpu {
namespace {

Access AccessOf(const Launch& launch, const Operand& operand) {
  Access access{launch, operand.use};
  access.launch.line = operand.line;
  if (operand.is_early) --access.launch.tick.count;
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

// libtorch's allocators give a freed block only to a tensor of its class. On a GPU those are up to
// 1 MiB and above (kSmallSize in CUDACachingAllocator.cpp), and for pinned memory powers of two.
std::pair<std::uint64_t, std::size_t> PoolOf(const Allocation& tensor) {
  constexpr std::size_t kLargestSmall = std::size_t{1} << 20;
  if (!tensor.home) return {0, std::bit_ceil(tensor.bytes)};
  return {tensor.home->number, tensor.bytes > kLargestSmall ? 1 : 0};
}

void AddSignal(Allocation& allocation, const Use& use, const Node& node) {
  constexpr std::size_t kMostSignals = 256;
  const Tick tick = EarlyTick(node);
  std::vector<Signal>& signals = allocation.signals;
  std::erase_if(signals, [&](const Signal& old) {
    return old.tick.stream == tick.stream && Includes(use, old.use);
  });
  if (signals.size() == kMostSignals) signals.erase(signals.begin());
  signals.push_back({use, tick, node.clock.UpTo(tick)});
  allocation.has_signals = true;
}

std::string NameForHost(const Allocation& allocation) {
  return std::string(allocation.gpu == kPinned ? "a pinned" : "a managed") + " allocation of " +
         Count(allocation.bytes, "byte");
}

}  // namespace

RaceWatch::RaceWatch(const std::shared_ptr<Observer>& observer)
    : observer_(observer),
      guards_([this](const Allocation& allocation, const Access& earlier, const Access* host) {
        const Access write{{{}, kThroughPointer, 0, UINT64_MAX, observer_->Failures()},
                           {earlier.use.region, true}};
        Report(earlier, host != nullptr ? *host : write, nullptr,
               [&] { return NameForHost(allocation); });
      }) {}

void RaceWatch::ForgetReports() {
  reported_.clear();
  for (const std::weak_ptr<Allocation>& weak : std::exchange(unguarded_, {})) {
    if (const auto allocation = weak.lock()) allocation->is_left_unguarded = false;
  }
}

void RaceWatch::ReportOnce(const BadAccess& race) {
  if (reported_.emplace(race.earlier.site, race.later.site, race.kind).second)
    observer_->OnRace(race);
}

void RaceWatch::NoteUses(const Launch& launch, const Operands& operands) {
  for (const Operand& operand : operands) {
    Allocation& allocation = *operand.allocation;
    if (allocation.kind == Allocation::Kind::kTensor && operand.use.extent != Extent::kUnknown)
      KeepLatest(allocation.last_uses, AccessOf(launch, operand));
  }
}

void RaceWatch::Guard(Node& node, const Operands& operands) {
  for (const Operand& operand : operands) {
    // The host may write what a kernel polls.
    if (operand.allocation->host_may_use() && (operand.use.write || !operand.use.is_strong))
      guards_.Guard(operand.allocation, AccessOf(node.launch, operand), node.shared_from_this());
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
        if (!node.clock.Knows(earlier.launch.tick))
          Report(earlier, access, allocation.home.get(), memory);
      }
    }
    for (const Access& other : allocation.log.Add(access, node.clock, oldest))
      Report(other, access, nullptr, memory);
    if (MayBeFlag(access.use) || (access.use.write && access.use.is_strong))
      AddSignal(allocation, access.use, node);
  }
}

std::optional<Clock> RaceWatch::NewsIn(const Operand& flags, const Clock& known) {
  std::optional<Clock> news;
  for (const Signal& signal : flags.allocation->signals) {
    if (known.Knows(signal.tick) || !Conflict(flags.use, signal.use)) continue;
    if (!news) news.emplace();
    news->Join(signal.clock);
  }
  return news;
}

bool RaceWatch::JudgeHost(const Launch& launch, const Operand& operand) {
  const std::vector<Access> races = guards_.Conflicts(operand.use);
  for (const Access& earlier : races) {
    Report(earlier, {launch, operand.use}, nullptr, [&] {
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

void RaceWatch::OnAllocated(const std::shared_ptr<Allocation>& allocation, const Event& tail) {
  const auto uses = uses_of_freed_.find(PoolOf(*allocation));
  if (uses == uses_of_freed_.end()) return;
  std::erase_if(uses->second, [&](const Access& use) {
    const Tick& tick = use.launch.tick;
    return tick.is_known_to_host() ||
           (tail && tick.stream != allocation->home && tail->clock.Knows(tick));
  });
  if (allocation->home) {
    allocation->inherited = uses->second;
  } else {
    for (const Access& use : uses->second)
      guards_.Guard(allocation, {use.launch, {allocation->whole(), false}, true}, nullptr);
  }
  if (uses->second.empty()) uses_of_freed_.erase(uses);
}

void RaceWatch::OnFreed(Allocation& allocation, const std::vector<Event>& awaited) {
  if (allocation.host_may_use()) guards_.Release(allocation);
  for (Access& use : std::exchange(allocation.last_uses, {})) {
    use.is_of_freed = true;
    use.use.find_picked = nullptr;
    const auto follows = [&](const Event& event) {
      return event && event->clock.Knows(use.launch.tick);
    };
    if (!use.launch.tick.is_known_to_host() && std::ranges::none_of(awaited, follows))
      KeepLatest(uses_of_freed_[PoolOf(allocation)], use);
  }
}

void RaceWatch::Report(Access earlier, Access later, const Timeline* home,
                       const std::function<std::string()>& memory) {
  using Kind = BadAccess::Kind;
  if (earlier.launch.number > later.launch.number && !earlier.is_of_freed)
    std::swap(earlier, later);
  const Timeline* const first = earlier.launch.tick.stream.get();
  const Timeline* const second = later.launch.tick.stream.get();
  Kind kind = second == nullptr ? Kind::kRaceWithHost : Kind::kRace;
  if (earlier.is_of_freed) kind = first == home ? Kind::kRecycled : Kind::kReuse;
  if (earlier.use.extent == Extent::kUnknown || later.use.extent == Extent::kUnknown)
    kind = Kind::kPossible;
  const auto [low, high] = std::minmax(earlier.launch.site, later.launch.site);
  const bool is_known = IsWarning(kind) && (reported_.contains({low, high, Kind::kRace}) ||
                                            reported_.contains({low, high, Kind::kRaceWithHost}));
  if (is_known || !reported_.emplace(low, high, kind).second) return;
  // Ranks that have one GPU each then say the same.
  const bool names_gpus =
      observer_->HasSeveralGpus() || (second != nullptr && first->info.gpu != second->info.gpu &&
                                      std::min(first->info.gpu, second->info.gpu) != kNoGpu);
  const bool names_threads =
      earlier.launch.thread != later.launch.thread && later.launch.thread != 0;
  const auto describe = [&](const Access& access, const Timeline* stream) {
    MemoryUse use{std::string(kTheHost), access.use.write, std::string(access.launch.op),
                  access.launch.site};
    use.line = access.launch.line;
    if (names_threads)
      use.thread = access.launch.thread == getpid() ? "the main thread" : "another thread";
    if (stream == nullptr) return use;
    use.stream_site = stream->site;
    if (const char* const advice = access.launch.advice ? access.launch.advice->load() : nullptr)
      use.advice = advice;
    use.stream = stream->name;
    if (access.launch.range) use.range = *access.launch.range;
    if (names_gpus && stream->info.gpu != kNoGpu)
      use.stream += " of cuda:" + std::to_string(stream->info.gpu);
    use.by_group = stream->info.kind == StreamInfo::Kind::kOfGroup;
    return use;
  };
  observer_->OnRace({kind, memory(), describe(earlier, first), describe(later, second),
                     later.launch.failures_before});
}

}  // namespace ranktest::internal::gpu
