#include "harness/emulator/gpu/host_guards.h"

#include <algorithm>
#include <bit>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal::gpu {
namespace {

// The notes of busy ranges.
constexpr std::uintptr_t kReadNote = 1;
constexpr std::uintptr_t kWriteNote = 2;

bool UsesAllOfItsHull(const Use& use) {
  return use.extent == Extent::kAll && !use.region.has_gaps();
}

void Claim(const Allocation& allocation, const ByteRuns& runs, bool write, int change) {
  using Kind = GuardedPages::Claim;
  for (const auto& [begin, end] : runs)
    allocation.pages()->Count(write ? Kind::kWrite : Kind::kRead, change, begin, end);
}

// The kernel takes the buffers of these from a queue, so nothing can give it their second mapping.
// A ring alone is no sign of that: the libuv of a TCPStore has one, and gives it no buffers.
bool HasQueueOfTheKernel() {
  const std::string maps = ReadFile("/proc/self/maps").value_or("");
  return maps.find("/liburing") != std::string::npos || maps.find("[aio]") != std::string::npos;
}

}  // namespace

void HostGuards::CloseSharedPages(bool closes) {
  closes_shared_pages_ = closes;
  uses_of_parts_ = 0;
}

bool HostGuards::MayCloseSharedPages(const Allocation& allocation, const Use& use) {
  if (!closes_shared_pages_ || !allocation.is_shared()) return false;
  if (UsesAllOfItsHull(use) && use.region.end() - use.region.begin() == allocation.bytes)
    return true;
  // A look costs as much as many copies, and a program makes its queue early.
  if (std::has_single_bit(++uses_of_parts_) && HasQueueOfTheKernel()) closes_shared_pages_ = false;
  return closes_shared_pages_;
}

ByteRuns HostGuards::BytesToClose(const Allocation& allocation, const Use& use) {
  // Each closed run takes two mappings, of which Linux allows 65,530.
  constexpr std::size_t kMostClosedRuns = 12'000;
  if (allocation.pages() == nullptr || use.extent != Extent::kAll ||
      closed_runs_ >= kMostClosedRuns)
    return {};
  ByteRuns hull{{use.region.begin(), use.region.end()}};
  if (MayCloseSharedPages(allocation, use)) return hull;
  // Otherwise the pages that hold no other bytes, so that every fault is a use of these.
  ByteRuns pages;
  if (use.region.has_gaps()) return pages;
  for (const auto& [begin, end] : use.runs ? *use.runs : hull) {
    const std::uintptr_t first = RoundUp(begin, PageSize());
    const std::uintptr_t last = end == allocation.end() ? end : end / PageSize() * PageSize();
    if (first < last) pages.emplace_back(first, last);
  }
  return pages;
}

bool HostGuards::MayConflict(std::uintptr_t begin, std::size_t bytes, bool write) const {
  return busy_.Find(begin, bytes, write ? kReadNote | kWriteNote : kWriteNote) != 0;
}

std::vector<std::uint64_t> HostGuards::Overlapping(const ByteRegion& region, bool reads_too) const {
  std::vector<std::uint64_t> ids;
  const auto add = [&](std::uint64_t id, const ByteRegion& /*own*/) {
    ids.push_back(id);
    return false;
  };
  if (reads_too) index_.read.AnyOverlapping(region, add);
  index_.written.AnyOverlapping(region, add);
  return ids;
}

void HostGuards::Guard(const std::shared_ptr<Allocation>& allocation, const Access& access,
                       const Event& command) {
  if (allocation->is_left_unguarded || allocation->is_freed ||
      access.launch.tick.is_known_to_host())
    return;
  const Use& use = access.use;
  const Tick& tick = access.launch.tick;
  if (use.write) {
    index_.read.AnyOverlapping(use.region, [this](std::uint64_t id, const ByteRegion& /*own*/) {
      CompareSamples(entries_.at(id));
      return false;
    });
  }
  Entry entry{allocation, access,
              busy_.Add(use.region.begin(), use.region.end(), use.write ? kWriteNote : kReadNote),
              BytesToClose(*allocation, use)};
  TakeSamples(entry);
  if (use.write && !entry.samples.empty()) entry.command = command;
  closed_runs_ += entry.closed.size();
  Claim(*allocation, entry.closed, use.write, 1);

  std::vector<std::uint64_t> replaced;
  const auto replace = [&](std::uint64_t id) {
    const Access& earlier = entries_.at(id).access;
    if (earlier.launch.tick.stream == tick.stream && earlier.launch.tick.count <= tick.count &&
        Includes(use, earlier.use))
      replaced.push_back(id);
  };
  index_.read.ForEachWithin(use.region, replace);
  if (use.write) index_.written.ForEachWithin(use.region, replace);
  for (const std::uint64_t id : replaced) {
    Entry& earlier = entries_.at(id);
    const bool has_same_bytes = Includes(earlier.access.use, use);
    // Only the guard of a launch's flag has its old value, and not that of all that it has written.
    const bool is_own_flag = earlier.command && earlier.command == command &&
                             earlier.access.use.region.end() - earlier.access.use.region.begin() <=
                                 sizeof(std::uint64_t);
    if (MayBeWithinPoll(id, access.launch) || (is_own_flag && !has_same_bytes)) continue;
    // A poll must not see the flag that the earlier command has set.
    if (earlier.command && has_same_bytes) entry.samples = std::move(earlier.samples);
    Drop(id);
  }

  index_.Of(use.write).Insert(++added_, use.region);
  by_tick_.emplace(tick.stream->number, tick.count, added_);
  entries_.emplace(added_, std::move(entry));
}

void HostGuards::TakeSamples(Entry& entry) const {
  const Use& use = entry.access.use;
  if (!entry.allocation->is_shared() || use.extent != Extent::kAll) return;
  // An earlier write may be in its queue, and change the bytes later.
  if (!use.write && (!UsesAllOfItsHull(use) || use.runs || index_.written.Overlaps(use.region)))
    return;
  const std::uintptr_t begin = use.region.begin();
  const std::uintptr_t end = use.region.end();
  const std::uintptr_t head_end = std::min(end, RoundUp(begin, PageSize()));
  const std::uintptr_t tail = std::max(head_end, end / PageSize() * PageSize());
  for (const auto& [from, to] : {std::pair(begin, head_end), std::pair(tail, end)}) {
    if (from < to)
      entry.samples.push_back({from, {entry.allocation->Reach(from, to - from), to - from}});
  }
}

void HostGuards::CompareSamples(Entry& entry) const {
  const auto has_changed = [&](const Sample& sample) {
    const std::size_t size = sample.bytes.size();
    return sample.bytes != std::string_view(entry.allocation->Reach(sample.begin, size), size);
  };
  if (std::ranges::any_of(std::exchange(entry.samples, {}), has_changed))
    on_race_(*entry.allocation, entry.access, nullptr);
}

std::optional<Poll> HostGuards::NotePoll(const Access& read, const void* instruction) {
  constexpr std::size_t kMostFlags = 64;
  const std::uintptr_t address = read.use.region.begin();
  std::vector<std::uint64_t> ids = Overlapping(read.use.region, false);
  std::erase_if(ids,
                [&](std::uint64_t id) { return !Conflict(read.use, entries_.at(id).access.use); });
  if (ids.empty()) return std::nullopt;
  const std::uint64_t first = std::ranges::min(ids);
  Entry& entry = entries_.at(first);
  const auto sample = std::ranges::find_if(
      entry.samples, [&](const Sample& s) { return address - s.begin < s.bytes.size(); });
  if (!entry.command || sample == entry.samples.end() || entry.reads.size() > kMostFlags)
    return std::nullopt;
  entry.is_polled = !entry.reads.emplace(address, instruction).second || entry.is_polled;
  if (entry.is_polled) {
    single_reads_.erase(first);
  } else {
    single_reads_.try_emplace(first, read);
  }
  Poll poll{entry.command, "", entry.is_polled};
  for (std::uintptr_t at = address;
       at < address + sizeof(std::uint64_t) && at - sample->begin < sample->bytes.size() &&
       Conflict({ByteRegion::Between(at, at + 1), false}, entry.access.use);
       ++at)
    poll.before += sample->bytes[at - sample->begin];
  return poll;
}

// A flag may be written again between two reads of a poll, as when a launch rests. But if the
// reader itself has asked for that since, it was not polling.
bool HostGuards::MayBeWithinPoll(std::uint64_t id, const Launch& writer) const {
  const auto read = single_reads_.find(id);
  return read != single_reads_.end() && (writer.number <= read->second.launch.number ||
                                         writer.thread != read->second.launch.thread);
}

void HostGuards::ReportSingleRead(std::uint64_t id) {
  if (const auto read = single_reads_.extract(id))
    on_race_(*entries_.at(id).allocation, entries_.at(id).access, &read.mapped());
}

void HostGuards::ReportSingleReads() {
  while (!single_reads_.empty()) ReportSingleRead(single_reads_.begin()->first);
}

void HostGuards::Drop(std::uint64_t id) {
  ReportSingleRead(id);
  Entry entry = std::move(entries_.extract(id).mapped());
  const Use& use = entry.access.use;
  const Tick& tick = entry.access.launch.tick;
  index_.Of(use.write).Erase(id, use.region);
  by_tick_.erase({tick.stream->number, tick.count, id});
  if (!use.write && !entry.allocation->is_left_unguarded) CompareSamples(entry);
  closed_runs_ -= entry.closed.size();
  Claim(*entry.allocation, entry.closed, use.write, -1);
  busy_.Remove(entry.slot);
}

void HostGuards::Release(const Timeline& stream) {
  while (true) {
    const auto first = by_tick_.lower_bound({stream.number, 0, 0});
    if (first == by_tick_.end() || *first > std::tuple(stream.number, stream.known(), UINT64_MAX))
      return;
    Drop(std::get<2>(*first));
  }
}

void HostGuards::Release(const Allocation& allocation) {
  for (const std::uint64_t id : Overlapping(allocation.whole(), true)) Drop(id);
}

std::vector<Access> HostGuards::Conflicts(const Use& use) const {
  std::vector<Access> accesses;
  for (const std::uint64_t id : Overlapping(use.region, use.write)) {
    if (const Access& access = entries_.at(id).access; Conflict(use, access.use))
      accesses.push_back(access);
  }
  return accesses;
}

}  // namespace ranktest::internal::gpu
