#include "harness/emulator/gpu/host_guards.h"

#include <algorithm>

namespace ranktest::internal::gpu {
namespace {

bool UsesAllOfItsHull(const Use& use) {
  return use.extent == Extent::kAll && !use.region.has_gaps();
}

// Those that hold no other bytes, so that every fault is a use of these.
Runs WholePages(const Allocation& allocation, const Use& use) {
  Runs pages;
  if (!allocation.is_guardable() || !UsesAllOfItsHull(use)) return pages;
  const Runs whole{{use.region.begin(), use.region.end()}};
  for (const auto& [begin, end] : use.runs ? *use.runs : whole) {
    const std::uintptr_t first = RoundUp(begin, PageSize());
    const std::uintptr_t last =
        end == allocation.end() ? RoundUp(end, PageSize()) : end / PageSize() * PageSize();
    if (first < last) pages.emplace_back(first, last);
  }
  return pages;
}

}  // namespace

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

void HostGuards::Guard(const std::shared_ptr<Allocation>& allocation, const Access& access) {
  // Each closed run takes two mappings, of which Linux allows 65,530.
  constexpr std::size_t kMostClosedRuns = 12'000;
  if (allocation->is_left_unguarded || allocation->is_freed) return;
  const Use& use = access.use;
  const Tick& tick = access.launch.tick;
  Entry entry{allocation, access, busy_.Add(use.region.begin(), use.region.end(), use.write)};
  if (closed_runs_ < kMostClosedRuns) entry.pages = WholePages(*allocation, use);
  closed_runs_ += entry.pages.size();
  if (use.write) {
    index_.read.AnyOverlapping(use.region, [this](std::uint64_t id, const ByteRegion& /*own*/) {
      CompareSamples(entries_.at(id));
      return false;
    });
  } else {
    TakeSamples(entry);
  }
  std::vector<std::uint64_t> replaced;
  const auto replace = [&](std::uint64_t id) {
    const Access& earlier = entries_.at(id).access;
    if (earlier.launch.tick.stream == tick.stream && earlier.launch.tick.count <= tick.count &&
        Includes(use, earlier.use))
      replaced.push_back(id);
  };
  index_.read.ForEachWithin(use.region, replace);
  if (use.write) index_.written.ForEachWithin(use.region, replace);
  for (const std::uint64_t id : replaced) Drop(id, entry.pages.empty());

  index_.Of(use.write).Insert(++added_, use.region);
  by_tick_.emplace(tick.stream->number, tick.count, added_);
  for (const auto& run : entries_.emplace(added_, std::move(entry)).first->second.pages) {
    Protect(run.first, run.second, use.write ? Rights::kNone : Rights::kRead);
    if (!use.write) Close(run, Rights::kRead);
  }
}

void HostGuards::Close(const Runs::value_type& run, Rights from) const {
  // The readers come first, so that the writers have the last word.
  for (const std::uint64_t id :
       Overlapping(ByteRegion::Between(run.first, run.second), from == Rights::kAll)) {
    const Entry& entry = entries_.at(id);
    for (const auto& [begin, end] : entry.pages) {
      Protect(std::max(begin, run.first), std::min(end, run.second),
              entry.access.use.write ? Rights::kNone : Rights::kRead);
    }
  }
}

void HostGuards::TakeSamples(Entry& entry) const {
  const Use& use = entry.access.use;
  // An earlier write may be in its queue, and change the bytes later.
  if (!entry.allocation->is_guardable() || !UsesAllOfItsHull(use) || use.runs ||
      index_.written.AnyOverlapping(use.region, [](const auto&...) { return true; }))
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
    on_change_(*entry.allocation, entry.access);
}

void HostGuards::Drop(std::uint64_t id, bool reopens) {
  Entry entry = std::move(entries_.extract(id).mapped());
  const Tick& tick = entry.access.launch.tick;
  index_.Of(entry.access.use.write).Erase(id, entry.access.use.region);
  by_tick_.erase({tick.stream->number, tick.count, id});
  closed_runs_ -= entry.pages.size();
  if (!entry.allocation->is_left_unguarded) CompareSamples(entry);
  for (const auto& run : reopens ? entry.pages : Runs()) {
    Protect(run.first, run.second, Rights::kAll);
    Close(run, Rights::kAll);
  }
  busy_.Remove(entry.slot);
}

void HostGuards::Release(const Timeline& stream) {
  while (true) {
    const auto first = by_tick_.lower_bound({stream.number, 0, 0});
    if (first == by_tick_.end() || *first > std::tuple(stream.number, stream.known(), UINT64_MAX))
      return;
    Drop(std::get<2>(*first), true);
  }
}

void HostGuards::Release(const Allocation& allocation) {
  for (const std::uint64_t id : Overlapping(allocation.whole(), true)) Drop(id, true);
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
