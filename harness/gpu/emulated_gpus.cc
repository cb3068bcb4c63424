#include "harness/gpu/emulated_gpus.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace ranktest::internal {

Footprint FootprintOf(std::span<const Operand> operands) {
  Footprint footprint;
  for (const Operand& operand : operands)
    (operand.write ? footprint.written : footprint.read).push_back(operand.region);
  return footprint;
}

void EmulatedGpus::BeginCase(std::uint64_t bytes, std::function<void(BadAccess)> report) {
  const std::scoped_lock lock(mutex_);
  case_ = {bytes, std::move(report), {}, {}, bytes_held_};
  // Each case numbers its sites anew.
  for (auto& [begin, allocation] : allocations_) allocation.site = 0;
  for (StreamId stream = 0; stream < streams_.size(); ++stream)
    detector_.Wait(kHost, detector_.Now(stream));
}

void EmulatedGpus::EndCase() {
  VectorClock all;
  {
    const std::scoped_lock lock(mutex_);
    for (StreamId stream = 0; stream < streams_.size(); ++stream) all.Join(detector_.Now(stream));
  }
  HostWaits(all);
}

StreamId EmulatedGpus::AddStream(Stream stream) {
  streams_.push_back(std::move(stream));
  return detector_.NewStream();
}

StreamId EmulatedGpus::DefaultStream(int gpu) {
  const std::scoped_lock lock(mutex_);
  std::optional<StreamId>& stream = gpus_[gpu].default_stream;
  if (!stream) stream = AddStream({gpu, "the default stream"});
  return *stream;
}

StreamId EmulatedGpus::PoolStream(int gpu, bool high_priority) {
  constexpr int kPoolSize = 32;
  const std::scoped_lock lock(mutex_);
  int& turn = case_.pool_turns[{gpu, high_priority}];
  const auto [entry, is_new] = gpus_[gpu].pool.try_emplace({high_priority, turn});
  turn = (turn + 1) % kPoolSize;
  if (is_new) entry->second = AddStream({gpu, "stream " + std::to_string(++numbered_streams_)});
  return entry->second;
}

StreamId EmulatedGpus::NewGroupStream(int gpu) {
  const std::scoped_lock lock(mutex_);
  return AddStream({gpu, "the group's stream", true});
}

Allocation* EmulatedGpus::Allocate(int gpu, StreamId home, std::uintptr_t begin, std::size_t bytes,
                                   int site) {
  assert(bytes > 0);
  const std::scoped_lock lock(mutex_);
  if (gpu != kPinned) {
    std::uint64_t& held = gpus_[gpu].bytes_held;
    if (case_.bytes_per_gpu > 0 && held + bytes > case_.bytes_per_gpu) {
      throw OutOfGpuMemory("CUDA out of memory. Tried to allocate " + std::to_string(bytes) +
                           " bytes. GPU " + std::to_string(gpu) + " has " +
                           std::to_string(case_.bytes_per_gpu) + " bytes, of which " +
                           std::to_string(held) + " are allocated.");
    }
    held += bytes;
    bytes_held_ += bytes;
    case_.peak_bytes = std::max(case_.peak_bytes, bytes_held_);
  }
  return &allocations_
              .emplace(begin, Allocation{gpu, begin, bytes, site, detector_.Allocate(home)})
              ->second;
}

void EmulatedGpus::Free(Allocation* allocation) {
  const std::scoped_lock lock(mutex_);
  // libtorch keeps pinned memory from reuse until its copies have ended.
  if (allocation->gpu != kPinned) {
    gpus_[allocation->gpu].bytes_held -= allocation->bytes;
    bytes_held_ -= allocation->bytes;
    detector_.Free(allocation->log);
  }
  auto entry = allocations_.lower_bound(allocation->begin);
  while (&entry->second != allocation) ++entry;
  allocations_.erase(entry);
}

void EmulatedGpus::RecordStream(Allocation& allocation, StreamId stream) {
  const std::scoped_lock lock(mutex_);
  std::vector<StreamId>& recorded = allocation.log.recorded;
  if (std::ranges::count(recorded, stream) == 0) recorded.push_back(stream);
}

Allocation* EmulatedGpus::Find(std::uintptr_t address) {
  const std::scoped_lock lock(mutex_);
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  Allocation& allocation = std::prev(after)->second;
  return address - allocation.begin < allocation.bytes ? &allocation : nullptr;
}

std::uint64_t EmulatedGpus::PeakBytes() {
  const std::scoped_lock lock(mutex_);
  return case_.peak_bytes;
}

Launch EmulatedGpus::Run(StreamId stream, std::string_view op, int site,
                         std::span<const Operand> operands,
                         const std::function<std::string(std::size_t)>& describe) {
  const std::scoped_lock lock(mutex_);
  const Launch launch = detector_.Begin(stream, op, site);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    std::vector<Race> races;
    const Operand& operand = operands[i];
    detector_.Touch(operand.allocation->log,
                    {launch, operand.region, operand.write, operand.partial}, races);
    for (const Race& race : races) Report(race, [&] { return describe(i); });
  }
  return launch;
}

void EmulatedGpus::Report(const Race& race, const std::function<std::string()>& describe) {
  const auto [low, high] = std::minmax(race.earlier.launch.site, race.later.launch.site);
  if (!case_.report || !case_.reported.emplace(low, high, race.through_reuse).second) return;
  const Stream& first = streams_[race.earlier.launch.stream];
  const Stream& second = streams_[race.later.launch.stream];
  const bool by_host = race.later.launch.stream == kHost;
  // Ranks that have one GPU each then say the same.
  const bool names_gpus = first.gpu != second.gpu && !by_host;
  const auto use = [&](const Access& access, const Stream& stream) {
    return MemoryUse{stream.name + (names_gpus ? " of cuda:" + std::to_string(stream.gpu) : ""),
                     access.write, std::string(access.launch.op), access.launch.site,
                     stream.of_group};
  };
  BadAccess::Kind kind = by_host ? BadAccess::Kind::kRaceWithHost : BadAccess::Kind::kRace;
  if (race.through_reuse) kind = BadAccess::Kind::kReuse;
  case_.report({kind, describe(), use(race.earlier, first), use(race.later, second)});
}

VectorClock EmulatedGpus::Record(StreamId stream) {
  const std::scoped_lock lock(mutex_);
  return detector_.Now(stream);
}

VectorClock EmulatedGpus::RecordAllStreams(int gpu) {
  VectorClock all;
  const std::scoped_lock lock(mutex_);
  for (StreamId stream = 0; stream < streams_.size(); ++stream) {
    if (streams_[stream].gpu == gpu) all.Join(detector_.Now(stream));
  }
  return all;
}

void EmulatedGpus::StreamWaits(StreamId stream, const VectorClock& event) {
  const std::scoped_lock lock(mutex_);
  detector_.Wait(stream, event);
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
