// Finds uses of the same bytes that nothing orders. Kernels run at once on the emulated GPU, and
// only the vector clocks here know that on a real one they might still be running.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "harness/runner/calls/byte_region.h"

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
  std::uint64_t TickOf(StreamId stream) const {
    return stream < ticks_.size() ? ticks_[stream] : 0;
  }

 private:
  std::vector<std::uint64_t> ticks_;
};

// Stretches of bytes, each from its first to its second address, in order and apart.
using Runs = std::vector<std::pair<std::uintptr_t, std::uintptr_t>>;

enum class Extent : std::uint8_t {
  kAll,
  kPicked,   // Some of the region, chosen by an index or a mask.
  kUnknown,  // Perhaps none of it. A race with such an access is only possible.
};

struct Access {
  Launch launch;
  ByteRegion region;
  bool write;
  Extent extent = Extent::kAll;
  std::shared_ptr<const Runs> runs{};  // If given, it uses only these bytes of the region.
};

// What may still be running on one allocation.
struct AccessLog {
  // It was current at the allocation, and gets the memory back. kHost unless libtorch caches it.
  StreamId home = kHost;
  std::vector<StreamId> recorded;  // The allocator waits for these before it reuses the memory.
  std::vector<Access> accesses;
  std::vector<Access> inherited;  // From freed allocations whose memory this one may have got.
};

struct Race {
  Access earlier;
  Access later;
  bool through_reuse;  // The earlier one was to an allocation that has been freed.

  bool only_possible() const {
    return earlier.extent == Extent::kUnknown || later.extent == Extent::kUnknown;
  }
};

// Not thread-safe.
class RaceDetector {
 public:
  StreamId NewStream();
  // If all its launches have ended, makes it as good as new and says so.
  bool Recycle(StreamId stream);

  Launch Begin(StreamId stream, std::string_view op, int site);
  // Call it for each operand of the latest launch of its stream. It appends to `races`.
  void Touch(AccessLog& log, Access access, std::vector<Race>& races);

  // All that has been launched on the stream, and that it waits for.
  const VectorClock& Now(StreamId stream);
  void Wait(StreamId stream, const VectorClock& event) { streams_.at(stream).clock.Join(event); }
  bool HasEnded(const Launch& launch) const { return streams_[kHost].clock.Knows(launch); }
  // A host function has begun after `before`. It may tell the host so, by means that nobody sees.
  void HostMayLearn(const VectorClock& before) { hearsay_.Join(before); }
  bool HostMayKnow(const Launch& launch) const { return hearsay_.Knows(launch); }

  AccessLog Allocate(StreamId home);
  void Free(const AccessLog& log);

 private:
  struct Stream {
    VectorClock clock;
    // For each other stream, its last use of memory that has gone back to this one.
    std::vector<Access> uses_of_freed;
  };

  std::vector<Stream> streams_{1};
  VectorClock hearsay_;
};

}  // namespace ranktest::internal
