#include "harness/emulator/gpu/host_guards.h"

#include <algorithm>

namespace ranktest::internal {
namespace {

bool UsesAllOfItsHull(const Access& access) {
  const ByteRegion& region = access.region;
  const ByteRegion hull(region.begin(), static_cast<std::int64_t>(region.end() - region.begin()),
                        {}, {});
  return access.extent == Extent::kAll && region.Covers(hull);
}

}  // namespace

void HostGuards::Guard(Allocation& allocation) {
  if (allocation.pages == nullptr || !allocation.host_may_use() || given_up_.contains(&allocation))
    return;
  std::deque<Sample>& samples = guarded_[&allocation];
  busy_.Add(&allocation, allocation.log.accesses.back());
  if (pauses_ > 0) return;
  Restrict(allocation, allocation.log.accesses.back());
  TakeSamples(allocation, samples);
}

void HostGuards::Restrict(Allocation& allocation, const Access& access) const {
  if (!UsesAllOfItsHull(access) || detector_.HostMayKnow(access.launch)) return;
  const auto rights = access.write ? Pages::Rights::kNone : Pages::Rights::kRead;
  const Runs whole{{access.region.begin(), access.region.end()}};
  for (const auto& [begin, end] : access.runs ? *access.runs : whole)
    allocation.pages->Restrict(begin, end, rights);
}

void HostGuards::TakeSamples(const Allocation& allocation, std::deque<Sample>& samples) {
  constexpr std::size_t kMostKept = 64;
  const Access& access = allocation.log.accesses.back();
  if (access.write) {
    std::erase_if(samples, [&](const Sample& s) { return s.read.region.Overlaps(access.region); });
    return;
  }
  // An earlier write may be pending, and change the bytes later.
  const auto writes_there = [&](const Access& a) {
    return a.write && a.region.Overlaps(access.region);
  };
  if (!UsesAllOfItsHull(access) || access.runs ||
      std::ranges::any_of(allocation.log.accesses, writes_there))
    return;
  const std::uintptr_t begin = access.region.begin();
  const std::uintptr_t end = access.region.end();
  const std::uintptr_t head_end = std::min(end, (begin + PageSize() - 1) / PageSize() * PageSize());
  const std::uintptr_t tail = std::max(head_end, end / PageSize() * PageSize());
  for (const auto& [from, to] : {std::pair(begin, head_end), std::pair(tail, end)}) {
    if (from < to) samples.push_back({access, from, {allocation.Data(from), to - from}});
    if (samples.size() > kMostKept) samples.pop_front();
  }
}

std::vector<std::pair<const Allocation*, Access>> HostGuards::TakeChanged() {
  std::vector<std::pair<const Allocation*, Access>> changed;
  for (auto& entry : guarded_) {
    std::erase_if(entry.second, [&](const Sample& sample) {
      if (sample.thread != std::this_thread::get_id() ||
          sample.bytes == std::string_view(entry.first->Data(sample.begin), sample.bytes.size()))
        return false;
      changed.emplace_back(entry.first, sample.read);
      return true;
    });
  }
  return changed;
}

void HostGuards::Refresh() {
  for (auto& [allocation, samples] : guarded_) {
    allocation->pages->Open();
    std::erase_if(samples, [this](const Sample& sample) {
      return pauses_ > 0 || detector_.HasEnded(sample.read.launch);
    });
    std::erase_if(allocation->log.accesses,
                  [this](const Access& access) { return detector_.HasEnded(access.launch); });
    for (const Access& access : allocation->log.accesses) {
      if (pauses_ == 0) Restrict(*allocation, access);
    }
  }
  std::erase_if(guarded_, [](const auto& entry) { return entry.first->log.accesses.empty(); });
  busy_.RemoveIf([this](const void*, const Launch& launch) { return detector_.HasEnded(launch); });
}

void HostGuards::Release(Allocation& allocation, bool for_good) {
  if (guarded_.erase(&allocation) > 0) {
    allocation.pages->Open();
    busy_.RemoveIf([&](const void* owner, const Launch&) { return owner == &allocation; });
  }
  for_good ? static_cast<void>(given_up_.insert(&allocation))
           : static_cast<void>(given_up_.erase(&allocation));
}

void HostGuards::Pause(bool pause) {
  pauses_ += pause ? 1 : -1;
  if (pauses_ == (pause ? 1 : 0)) Refresh();
}

}  // namespace ranktest::internal
