#include "harness/emulator/gpu/race_detector.h"

#include <algorithm>
#include <utility>

namespace ranktest::internal {

namespace {

ByteRegion RegionOf(const Runs::value_type& run) {
  return {run.first, static_cast<std::int64_t>(run.second - run.first), {}, {}};
}

bool Overlap(const Access& access, const ByteRegion& region) {
  if (!access.runs) return access.region.Overlaps(region);
  auto run = std::ranges::upper_bound(*access.runs, region.begin(), {}, &Runs::value_type::second);
  for (; run != access.runs->end() && run->first < region.end(); ++run) {
    if (region.Overlaps(RegionOf(*run))) return true;
  }
  return false;
}

bool Conflict(const Access& a, const Access& b) {
  if (!(a.write || b.write)) return false;
  const auto covers = [](const Access& whole, const Access& picked) {
    return whole.extent != Extent::kPicked && !whole.runs && whole.region.Covers(picked.region);
  };
  if (a.extent == Extent::kPicked) return covers(b, a);
  if (b.extent == Extent::kPicked) return covers(a, b);
  if (!b.runs) return Overlap(a, b.region);
  return a.region.Overlaps(b.region) &&
         std::ranges::any_of(*b.runs, [&](const auto& run) { return Overlap(a, RegionOf(run)); });
}

// Whether all that would race with `earlier` races with `later` too. A kernel in a loop changes
// other bytes each time, and its last launch stands for them, so that the log stays short.
bool Replaces(const Access& later, const Access& earlier) {
  return (later.write || !earlier.write) &&
         (later.extent == Extent::kAll || later.extent == earlier.extent) &&
         (!later.runs || (earlier.runs && later.launch.site == earlier.launch.site)) &&
         later.region.Covers(earlier.region);
}

}  // namespace

void VectorClock::Join(const VectorClock& other) {
  if (ticks_.size() < other.ticks_.size()) ticks_.resize(other.ticks_.size());
  for (std::size_t i = 0; i < other.ticks_.size(); ++i)
    ticks_[i] = std::max(ticks_[i], other.ticks_[i]);
}

std::uint64_t VectorClock::Tick(StreamId stream) {
  if (ticks_.size() <= stream) ticks_.resize(stream + 1);
  return ++ticks_[stream];
}

StreamId RaceDetector::NewStream() {
  streams_.emplace_back();
  return streams_.size() - 1;
}

bool RaceDetector::Recycle(StreamId stream) {
  if (!HasEnded({stream, streams_.at(stream).clock.TickOf(stream), "", 0})) return false;
  // Its ticks go on from the last, which the host knows.
  streams_[stream] = {streams_[kHost].clock, {}};
  return true;
}

const VectorClock& RaceDetector::Now(StreamId stream) {
  Wait(stream, streams_[kHost].clock);
  return streams_[stream].clock;
}

Launch RaceDetector::Begin(StreamId stream, std::string_view op, int site) {
  Now(stream);
  return {stream, streams_[stream].clock.Tick(stream), op, site};
}

void RaceDetector::Touch(AccessLog& log, Access access, std::vector<Race>& races) {
  const VectorClock& clock = streams_.at(access.launch.stream).clock;
  // Not at the allocation already: a wait between that and the first write makes it safe.
  if (access.write) {
    for (Access& earlier : std::exchange(log.inherited, {})) {
      if (!clock.Knows(earlier.launch)) races.push_back({std::move(earlier), access, true});
    }
  }
  std::erase_if(log.accesses, [&](const Access& earlier) {
    if (clock.Knows(earlier.launch)) return HasEnded(earlier.launch) || Replaces(access, earlier);
    if (!Conflict(access, earlier)) return false;
    races.push_back({earlier, access, false});
    // What follows this one would only repeat the race.
    return Replaces(access, earlier);
  });
  log.accesses.push_back(std::move(access));
}

AccessLog RaceDetector::Allocate(StreamId home) {
  const VectorClock& clock = Now(home);
  std::vector<Access>& uses = streams_[home].uses_of_freed;
  std::erase_if(uses, [&](const Access& use) { return clock.Knows(use.launch); });
  return {home, {}, {}, uses};
}

void RaceDetector::Free(const AccessLog& log) {
  if (log.home == kHost) return;
  std::vector<Access>& uses = streams_.at(log.home).uses_of_freed;
  for (const Access& access : log.accesses) {
    const StreamId stream = access.launch.stream;
    if (stream == log.home || access.extent == Extent::kUnknown ||
        std::ranges::count(log.recorded, stream) > 0)
      continue;
    const auto known =
        std::ranges::find(uses, stream, [](const Access& a) { return a.launch.stream; });
    if (known == uses.end()) {
      uses.push_back(access);
    } else if (known->launch.tick < access.launch.tick) {
      *known = access;
    }
  }
}

}  // namespace ranktest::internal
