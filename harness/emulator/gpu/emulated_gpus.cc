#include "harness/emulator/gpu/emulated_gpus.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

void Raise(MemoryUsage::Amount& amount, std::uint64_t bytes) {
  amount.now += bytes;
  amount.peak = std::max(amount.peak, amount.now);
}

constexpr std::string_view kThroughPointer = "through a pointer";

std::string NameForHost(const Allocation& allocation) {
  return std::string(allocation.gpu == kPinned ? "a pinned" : "a managed") + " allocation of " +
         Count(allocation.bytes, "byte");
}

}  // namespace

void EmulatedGpus::BeginCase(std::uint64_t bytes, Observers observers) {
  const std::scoped_lock lock(mutex_);
  case_ = {bytes, std::move(observers), {}, {}};
  held_.peak = held_.now;
  for (auto& [gpu, usage] : usage_) usage.tensors.peak = usage.tensors.now;
  streams_.RewindPools();
  // Each case numbers its sites anew.
  for (auto& [begin, allocation] : allocations_) allocation.site = 0;
  detector_.Wait(kHost, streams_.RecordAll(std::nullopt));
  guards_.Refresh();
}

void EmulatedGpus::EndCase() { HostWaits(RecordAllStreams(std::nullopt)); }

void EmulatedGpus::ForgetReports() {
  const std::scoped_lock lock(mutex_);
  case_.reported.clear();
  guards_.GuardAllAgain();
}

StreamId EmulatedGpus::CreateStream(StreamInfo info) {
  const std::scoped_lock lock(mutex_);
  return streams_.Create(std::move(info));
}

void EmulatedGpus::DestroyStream(StreamId stream) {
  const std::scoped_lock lock(mutex_);
  streams_.Destroy(stream);
}

StreamId EmulatedGpus::PoolStream(int gpu, bool high_priority) {
  const std::scoped_lock lock(mutex_);
  return streams_.FromPool(gpu, high_priority);
}

std::optional<StreamId> EmulatedGpus::FindStream(StreamHandle handle, int gpu) {
  const std::scoped_lock lock(mutex_);
  return streams_.Find(handle, gpu);
}

StreamInfo EmulatedGpus::InfoOf(StreamId stream) {
  const std::scoped_lock lock(mutex_);
  return streams_[stream];
}

void EmulatedGpus::CheckRoom(int gpu, std::size_t bytes) {
  const std::uint64_t held = usage_[gpu].held;
  if (case_.bytes_per_gpu == 0 ||
      bytes <= case_.bytes_per_gpu - std::min(held, case_.bytes_per_gpu))
    return;
  throw OutOfGpuMemory("CUDA out of memory. Tried to allocate " + std::to_string(bytes) +
                       " bytes. GPU " + std::to_string(gpu) + " has " +
                       std::to_string(case_.bytes_per_gpu) + " bytes, of which " +
                       std::to_string(held) + " are allocated.");
}

void EmulatedGpus::RequireRoom(int gpu, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  CheckRoom(gpu, bytes);
}

Allocation* EmulatedGpus::Allocate(Allocation allocation, StreamId home) {
  assert(allocation.bytes > 0);
  const std::scoped_lock lock(mutex_);
  if (allocation.gpu != kPinned) {
    CheckRoom(allocation.gpu, allocation.bytes);
    MemoryUsage& usage = usage_[allocation.gpu];
    usage.held += allocation.bytes;
    if (allocation.kind == Allocation::Kind::kTensor) Raise(usage.tensors, allocation.bytes);
    Raise(held_, allocation.bytes);
  }
  allocation.log = detector_.Allocate(home);
  const std::uintptr_t begin = allocation.begin;
  return &allocations_.emplace(begin, std::move(allocation))->second;
}

void EmulatedGpus::Free(Allocation* allocation) {
  // The bytes go after the lock, since that may run any code.
  const std::shared_ptr<void> owner = allocation->owner;
  const std::scoped_lock lock(mutex_);
  if (allocation->gpu != kPinned) {
    MemoryUsage& usage = usage_[allocation->gpu];
    usage.held -= allocation->bytes;
    if (allocation->kind == Allocation::Kind::kTensor) usage.tensors.now -= allocation->bytes;
    held_.now -= allocation->bytes;
  }
  detector_.Free(allocation->log);
  guards_.Release(*allocation, false);
  auto entry = allocations_.lower_bound(allocation->begin);
  while (&entry->second != allocation) ++entry;
  allocations_.erase(entry);
}

void EmulatedGpus::RecordStream(Allocation& allocation, StreamId stream) {
  const std::scoped_lock lock(mutex_);
  std::vector<StreamId>& recorded = allocation.log.recorded;
  if (std::ranges::count(recorded, stream) == 0) recorded.push_back(stream);
}

Allocation* EmulatedGpus::Find(const void* pointer) {
  const std::uintptr_t address = HostAddress(pointer);
  const std::scoped_lock lock(mutex_);
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  Allocation& allocation = std::prev(after)->second;
  return address - allocation.begin < allocation.bytes && allocation.ForProgram(address) == pointer
             ? &allocation
             : nullptr;
}

std::pair<std::uintptr_t, std::uintptr_t> EmulatedGpus::HostBounds() {
  std::pair<std::uintptr_t, std::uintptr_t> bounds{0, 0};
  const std::scoped_lock lock(mutex_);
  for (const auto& [begin, allocation] : allocations_) {
    if (!allocation.host_may_use()) continue;
    if (bounds.first == 0) bounds.first = begin;
    bounds.second = begin + allocation.bytes + 1;
  }
  return bounds;
}

MemoryUsage EmulatedGpus::UsageOf(int gpu) {
  // What a GPU with no limit says that it has.
  constexpr std::uint64_t kNominalSize = std::uint64_t{80} << 30;
  const std::scoped_lock lock(mutex_);
  MemoryUsage usage = usage_[gpu];
  usage.size = std::max(usage.held, case_.bytes_per_gpu == 0 ? kNominalSize : case_.bytes_per_gpu);
  return usage;
}

void EmulatedGpus::ResetPeakOfTensors(int gpu) {
  const std::scoped_lock lock(mutex_);
  usage_[gpu].tensors.peak = usage_[gpu].tensors.now;
}

MemoryUsage::Amount EmulatedGpus::Held() {
  const std::scoped_lock lock(mutex_);
  return held_;
}

bool EmulatedGpus::SetPeerAccess(int gpu, int peer, bool enabled) {
  const std::scoped_lock lock(mutex_);
  return enabled ? case_.peers.emplace(gpu, peer).second : case_.peers.erase({gpu, peer}) > 0;
}

bool EmulatedGpus::HasPeerAccess(int gpu, int peer) {
  const std::scoped_lock lock(mutex_);
  return gpu == peer || case_.peers.contains({gpu, peer});
}

Launch EmulatedGpus::Run(StreamId stream, const Work& work) {
  const std::scoped_lock lock(mutex_);
  streams_.ImposeOrder(stream);
  const Launch launch = detector_.Begin(stream, work.op, work.site);
  for (std::size_t i = 0; i < work.operands.size(); ++i) {
    std::vector<Race> races;
    const Operand& operand = work.operands[i];
    detector_.Touch(operand.allocation->log,
                    {launch, operand.region, operand.write, operand.extent, operand.runs}, races);
    if (stream == kHost) {
      std::erase_if(
          races, [this](const Race& race) { return detector_.HostMayKnow(race.earlier.launch); });
    }
    for (const Race& race : races) Report(race, [&] { return work.describe(i); });
    if (stream != kHost) {
      guards_.Guard(*operand.allocation);
    } else if (!races.empty()) {
      guards_.Release(*operand.allocation, true);
    }
  }
  if (stream != kHost && case_.observers.launch) {
    const StreamInfo& info = streams_[stream];
    const std::int64_t now = Now();
    case_.observers.launch(
        {static_cast<int>(stream), "cuda:" + std::to_string(info.gpu) + ", " + info.name,
         std::string(work.op), work.site, work.begin_us == 0 ? now : work.begin_us, now});
  }
  return launch;
}

void EmulatedGpus::AwaitPending(StreamId stream, const Footprint& footprint) {
  if (!pending_.empty()) pending_.FinishNeeded(footprint, Record(stream));
}

bool EmulatedGpus::ExplainFault(const void* pointer, bool write, int site) {
  Allocation* const allocation = Find(pointer);
  if (allocation == nullptr || allocation->pages == nullptr || !allocation->host_may_use())
    return false;
  const Operand byte{allocation, {AddressOf(pointer), 1, {}, {}}, write};
  HostUses(byte, kThroughPointer, site);
  // The host may be polling these bytes, and work that is pending runs only when it is needed.
  bool was_pending = true;
  try {
    was_pending = pending_.FinishNeeded(FootprintOf({&byte, 1}), {});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): this is a signal's handler.
  }
  // Another thread may have waited meanwhile, so that there was no race to find.
  const std::scoped_lock lock(mutex_);
  guards_.Release(*allocation, !was_pending);
  return true;
}

void EmulatedGpus::HostUses(const Operand& bytes, std::string_view op, int site) {
  Run(kHost, {op, site, {&bytes, 1}, [&](std::size_t) { return NameForHost(*bytes.allocation); }});
}

void EmulatedGpus::HostFunctionBegins(const VectorClock& before) {
  const std::scoped_lock lock(mutex_);
  detector_.HostMayLearn(before);
}

void EmulatedGpus::PauseGuards(bool pause) {
  const std::scoped_lock lock(mutex_);
  guards_.Pause(pause);
}

BadAccess::Kind EmulatedGpus::KindOf(const Race& race) const {
  if (race.only_possible()) return BadAccess::Kind::kPossible;
  if (detector_.HostMayKnow(race.earlier.launch)) return BadAccess::Kind::kUnlessTold;
  if (race.through_reuse) return BadAccess::Kind::kReuse;
  return race.later.launch.stream == kHost ? BadAccess::Kind::kRaceWithHost
                                           : BadAccess::Kind::kRace;
}

void EmulatedGpus::Report(const Race& race, const std::function<std::string()>& describe) {
  const auto [low, high] = std::minmax(race.earlier.launch.site, race.later.launch.site);
  const BadAccess::Kind kind = KindOf(race);
  const bool is_known =
      IsWarning(kind) && (case_.reported.contains({low, high, BadAccess::Kind::kRace}) ||
                          case_.reported.contains({low, high, BadAccess::Kind::kRaceWithHost}));
  if (!case_.observers.race || is_known || !case_.reported.emplace(low, high, kind).second) return;
  const StreamInfo& first = streams_[race.earlier.launch.stream];
  const StreamInfo& second = streams_[race.later.launch.stream];
  // Ranks that have one GPU each then say the same.
  const bool names_gpus = first.gpu != second.gpu && race.later.launch.stream != kHost;
  const auto use = [&](const Access& access, const StreamInfo& stream) {
    return MemoryUse{stream.name + (names_gpus ? " of cuda:" + std::to_string(stream.gpu) : ""),
                     access.write, std::string(access.launch.op), access.launch.site,
                     stream.kind == StreamInfo::Kind::kOfGroup};
  };
  case_.observers.race({kind, describe(), use(race.earlier, first), use(race.later, second)});
}

VectorClock EmulatedGpus::Record(StreamId stream) {
  const std::scoped_lock lock(mutex_);
  streams_.ImposeOrder(stream);
  return detector_.Now(stream);
}

VectorClock EmulatedGpus::RecordAllStreams(std::optional<int> gpu) {
  const std::scoped_lock lock(mutex_);
  return streams_.RecordAll(gpu);
}

void EmulatedGpus::StreamWaits(StreamId stream, const VectorClock& event) {
  const std::scoped_lock lock(mutex_);
  streams_.ImposeOrder(stream);
  detector_.Wait(stream, event);
  if (stream != kHost) return;
  for (const auto& changed : guards_.TakeChanged()) {
    const Access write{{kHost, 0, kThroughPointer, 0}, changed.second.region, true};
    Report({changed.second, write, false}, [&] { return NameForHost(*changed.first); });
  }
  guards_.Refresh();
}

void EmulatedGpus::AllStreamsWait(int gpu, const VectorClock& event) {
  const std::scoped_lock lock(mutex_);
  streams_.AllWait(gpu, event);
}

void EmulatedGpus::HostWaits(const VectorClock& event) {
  if (!pending_.empty()) pending_.FinishKnownTo(event);
  StreamWaits(kHost, event);
}

bool EmulatedGpus::Query(const VectorClock& event) {
  if (!pending_.AreDone(event)) return false;
  HostWaits(event);
  return true;
}

}  // namespace ranktest::internal
