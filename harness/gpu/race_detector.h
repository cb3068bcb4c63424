// Finds uses of the same bytes that nothing orders. Kernels run at once on the emulated GPU, and
// only the vector clocks here know that on a real one they might still be running.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "harness/calls/byte_region.h"

namespace ranktest::internal {

using StreamId = std::size_t;
// The host is a stream that all others follow, since it launches their kernels. There is one for
// all its threads: their locks and joins cannot be seen, so what one has waited for, all have.
inline constexpr StreamId kHost = 0;

// One kernel, copy or collective.
struct Launch {
  StreamId stream = kHost;
  std::uint64_t tick = 0;  // From 1 on each stream.
  std::string_view op;
  int site = 0;
};

// The launches that are known to have ended. An event is one of these.
class VectorClock {
 public:
  bool Knows(const Launch& launch) const {
    return launch.stream < ticks_.size() && ticks_[launch.stream] >= launch.tick;
  }
  void Join(const VectorClock& other);
  std::uint64_t Tick(StreamId stream);

 private:
  std::vector<std::uint64_t> ticks_;
};

struct Access {
  Launch launch;
  ByteRegion region;
  bool write;
  bool partial = false;  // It uses only some of the region, chosen by an index or a mask.
};

// What may still be running on one allocation.
struct AccessLog {
  StreamId home = kHost;           // It was current at the allocation, and gets the memory back.
  std::vector<StreamId> recorded;  // The allocator waits for these before it reuses the memory.
  std::vector<Access> accesses;
  std::vector<Access> inherited;  // From freed allocations whose memory this one may have got.
};

struct Race {
  Access earlier;
  Access later;
  bool through_reuse;  // The earlier one was to an allocation that has been freed.
};

// Not thread-safe.
class RaceDetector {
 public:
  StreamId NewStream();

  Launch Begin(StreamId stream, std::string_view op, int site);
  // Call it for each operand of the latest launch of its stream. It appends to `races`.
  void Touch(AccessLog& log, Access access, std::vector<Race>& races);

  // All that has been launched on the stream, and that it waits for.
  const VectorClock& Now(StreamId stream);
  void Wait(StreamId stream, const VectorClock& event) { streams_.at(stream).clock.Join(event); }
  bool HasEnded(const Launch& launch) const { return streams_[kHost].clock.Knows(launch); }

  AccessLog Allocate(StreamId home);
  void Free(const AccessLog& log);

 private:
  struct Stream {
    VectorClock clock;
    // For each other stream, its last use of memory that has gone back to this one.
    std::vector<Access> uses_of_freed;
  };

  std::vector<Stream> streams_{1};
};

}  // namespace ranktest::internal
