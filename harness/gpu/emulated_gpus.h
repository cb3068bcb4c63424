// The GPUs that one rank sees: their memory, streams and events. It knows nothing of libtorch.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/gpu/pending_calls.h"
#include "harness/gpu/race_detector.h"
#include "harness/protocol/event.h"

namespace ranktest::internal {

// A GPU's pointer is that of the host's bytes, moved into the kernel's half of the address space.
// Sums of pointers work, and host code that follows one gets a SIGSEGV with the address.
inline constexpr std::uintptr_t kGpuAddressBits = ~std::uintptr_t{0} << 47;
inline bool IsGpuAddress(std::uintptr_t address) {
  return (address & kGpuAddressBits) == kGpuAddressBits;
}

// In place of a GPU: pinned memory of the host.
inline constexpr int kPinned = -1;

struct Allocation {
  int gpu = kPinned;
  std::uintptr_t begin = 0;  // Like all regions, in the host's addresses.
  std::size_t bytes = 0;
  int site = 0;
  AccessLog log;
};

struct Operand {
  Allocation* allocation;
  ByteRegion region;
  bool write;
  bool partial = false;
};

Footprint FootprintOf(std::span<const Operand> operands);

struct OutOfGpuMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Thread-safe. It outlasts a case, since a test may keep a tensor in a static object.
class EmulatedGpus {
 public:
  // Each GPU has `bytes`, or no limit if that is 0. `report` is told of each race once.
  void BeginCase(std::uint64_t bytes, std::function<void(BadAccess)> report);
  // Waits for all that has been launched.
  void EndCase();

  StreamId DefaultStream(int gpu);
  // Each GPU hands out the same 32 in turn, as libtorch does, for each of two priorities.
  StreamId PoolStream(int gpu, bool high_priority);
  // For a group's calls.
  StreamId NewGroupStream(int gpu);

  // The result is valid until Free(). The caller owns the bytes. Throws OutOfGpuMemory.
  Allocation* Allocate(int gpu, StreamId home, std::uintptr_t begin, std::size_t bytes, int site);
  void Free(Allocation* allocation);
  void RecordStream(Allocation& allocation, StreamId stream);
  // The one that holds this address of the host, or null.
  Allocation* Find(std::uintptr_t address);
  std::uint64_t PeakBytes();

  // Notes a launch. `describe` names an operand, by its index, if there is a race on it.
  Launch Run(StreamId stream, std::string_view op, int site, std::span<const Operand> operands,
             const std::function<std::string(std::size_t)>& describe);
  PendingCalls& pending() { return pending_; }

  VectorClock Record(StreamId stream);
  VectorClock RecordAllStreams(int gpu);
  void StreamWaits(StreamId stream, const VectorClock& event);
  void HostWaits(const VectorClock& event);
  // If it says yes, the host has as good as waited.
  bool Query(const VectorClock& event);

 private:
  struct Stream {
    int gpu;
    std::string name;
    bool of_group = false;
  };
  struct Gpu {
    std::optional<StreamId> default_stream;
    std::map<std::pair<bool, int>, StreamId> pool;
    std::uint64_t bytes_held = 0;
  };
  struct Case {
    std::uint64_t bytes_per_gpu = 0;
    std::function<void(BadAccess)> report;
    std::set<std::tuple<int, int, bool>> reported;  // By their two sites, and their kind.
    std::map<std::pair<int, bool>, int> pool_turns;
    std::uint64_t peak_bytes = 0;
  };

  StreamId AddStream(Stream stream);
  void Report(const Race& race, const std::function<std::string()>& describe);

  std::mutex mutex_;
  RaceDetector detector_;
  std::vector<Stream> streams_{{kPinned, "the host"}};
  int numbered_streams_ = 0;
  std::map<int, Gpu> gpus_;
  // A resize frees the old bytes before their allocation, so an address may be here twice.
  std::multimap<std::uintptr_t, Allocation> allocations_;
  std::uint64_t bytes_held_ = 0;
  PendingCalls pending_;
  Case case_;
};

}  // namespace ranktest::internal
