#include "harness/gpu/race_detector.h"

#include <algorithm>
#include <utility>

namespace ranktest::internal {

namespace {

bool SurelyOverlap(const Access& a, const Access& b) {
  if (a.partial) return !b.partial && b.region.Covers(a.region);
  return b.partial ? a.region.Covers(b.region) : a.region.Overlaps(b.region);
}

// Whether all that would race with `earlier` races with `later` too.
bool Replaces(const Access& later, const Access& earlier) {
  return (later.write || !earlier.write) && (earlier.partial || !later.partial) &&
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
    if (!(access.write || earlier.write) || !SurelyOverlap(access, earlier)) return false;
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
  std::vector<Access>& uses = streams_.at(log.home).uses_of_freed;
  for (const Access& access : log.accesses) {
    const StreamId stream = access.launch.stream;
    if (stream == log.home || std::ranges::count(log.recorded, stream) > 0) continue;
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
