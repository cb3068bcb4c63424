#include "harness/emulator/gpu/race_detector.h"

#include <algorithm>

namespace ranktest::internal::gpu {
namespace {

bool Overlap(const Use& use, const ByteRegion& region) {
  if (!use.runs) return use.region.Overlaps(region);
  auto run = std::ranges::upper_bound(*use.runs, region.begin(), {}, &ByteRuns::value_type::second);
  for (; run != use.runs->end() && run->first < region.end(); ++run) {
    if (region.Overlaps(ByteRegion::Between(run->first, run->second))) return true;
  }
  return false;
}

bool HasAllRuns(const ByteRuns& runs, const Use& use) {
  const ByteRuns hull{{use.region.begin(), use.region.end()}};
  auto own = runs.begin();
  return std::ranges::all_of(use.runs ? *use.runs : hull, [&](const auto& run) {
    while (own != runs.end() && own->second < run.second) ++own;
    return own != runs.end() && own->first <= run.first;
  });
}

// An index in a loop picks other bytes each time. Its last launch stands for them, so that the log
// stays short.
bool Replaces(const Access& later, const Access& earlier) {
  if (!later.use.find_picked) return Includes(later.use, earlier.use);
  return earlier.use.find_picked && later.use.write == earlier.use.write &&
         later.launch.site == earlier.launch.site && later.use.region.Covers(earlier.use.region);
}

}  // namespace

bool MayBeFlag(const Use& use) {
  return use.write && use.region.end() - use.region.begin() <= sizeof(std::uint64_t);
}

bool Conflict(const Use& a, const Use& b) {
  const auto polls = [](const Use& read, const Use& flag) {
    return read.is_strong && !read.write && MayBeFlag(flag);
  };
  if (!(a.write || b.write) || (a.is_strong && b.is_strong) || polls(a, b) || polls(b, a))
    return false;
  if (a.extent == Extent::kPicked && a.find_picked)
    return a.region.Overlaps(b.region) &&
           Conflict(b, {a.region, a.write, Extent::kAll,
                        std::make_shared<const ByteRuns>((*a.find_picked)())});
  if (b.extent == Extent::kPicked && b.find_picked) return Conflict(b, a);
  const auto covers = [](const Use& whole, const Use& picked) {
    return whole.extent != Extent::kPicked && !whole.runs && whole.region.Covers(picked.region);
  };
  if (a.extent == Extent::kPicked) return covers(b, a);
  if (b.extent == Extent::kPicked) return covers(a, b);
  if (!b.runs) return Overlap(a, b.region);
  return a.region.Overlaps(b.region) && std::ranges::any_of(*b.runs, [&](const auto& run) {
           return Overlap(a, ByteRegion::Between(run.first, run.second));
         });
}

bool Includes(const Use& later, const Use& earlier) {
  return (later.write || !earlier.write) &&
         (!later.is_strong || (earlier.is_strong && later.write == earlier.write)) &&
         (later.extent == Extent::kAll || later.extent == earlier.extent) &&
         later.region.Covers(earlier.region) && (!later.runs || HasAllRuns(*later.runs, earlier));
}

void AccessLog::Lane::Erase(std::uint64_t id) {
  const Use use = std::move(accesses.extract(id).mapped().use);
  index.Of(use.write).Erase(id, use.region);
}

void AccessLog::Lane::Judge(const Access& access, const Clock& clock, std::vector<Access>& races) {
  boost::container::small_vector<std::uint64_t, 4> replaced;
  boost::container::small_vector<std::uint64_t, 4> scattered;
  const auto look_for_race = [&](std::uint64_t id, const ByteRegion& /*region*/) {
    const Access& earlier = accesses.at(id);
    if (clock.Knows(earlier.launch.tick) || !Conflict(access.use, earlier.use)) return false;
    races.push_back(earlier);
    // What follows would only repeat the race.
    if (Replaces(access, earlier)) replaced.push_back(id);
    return false;
  };
  const auto replace_if_ordered = [&](std::uint64_t id) {
    const Access& earlier = accesses.at(id);
    if (!clock.Knows(earlier.launch.tick)) return;
    (Replaces(access, earlier) ? replaced : scattered).push_back(id);
  };
  const ByteRegion& region = access.use.region;
  if (!clock.Knows(last)) {
    index.written.AnyOverlapping(region, look_for_race);
    if (access.use.write) index.read.AnyOverlapping(region, look_for_race);
  }
  index.read.ForEachWithin(region, replace_if_ordered);
  if (access.use.write) index.written.ForEachWithin(region, replace_if_ordered);
  // A kernel in a loop may use other bytes of the same range each time, without end.
  constexpr std::size_t kMostScattered = 256;
  if (access.use.runs && scattered.size() > kMostScattered)
    replaced.push_back(std::ranges::min(scattered));
  for (const std::uint64_t id : replaced) Erase(id);
}

// For a stream that the host follows at a distance, so that it never knows the last access.
void AccessLog::Lane::Sweep(Epoch oldest) {
  if (accesses.size() < 2 * size_after_sweep + 16) return;
  while (last.stream->WasKnown(accesses.begin()->second.launch.tick.count, oldest))
    Erase(accesses.begin()->first);
  size_after_sweep = accesses.size();
}

std::vector<Access> AccessLog::Add(const Access& access, const Clock& clock, Epoch oldest) {
  const Tick& tick = access.launch.tick;
  std::erase_if(lanes_, [&](const Lane& lane) {
    return lane.accesses.empty() || lane.last.stream->WasKnown(lane.last.count, oldest);
  });
  std::vector<Access> races;
  for (Lane& lane : lanes_) lane.Judge(access, clock, races);
  auto own = std::ranges::find(lanes_, tick.stream, [](const Lane& l) { return l.last.stream; });
  if (own == lanes_.end()) own = lanes_.insert(own, Lane{tick});
  own->last.count = tick.count;
  own->accesses.emplace_hint(own->accesses.end(), ++added_, access);
  own->index.Of(access.use.write).Insert(added_, access.use.region);
  own->Sweep(oldest);
  return races;
}

}  // namespace ranktest::internal::gpu
