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

#include "harness/emulator/gpu/allocation.h"
#include "harness/emulator/gpu/host_guards.h"
#include "harness/emulator/gpu/pending_calls.h"
#include "harness/emulator/gpu/stream_table.h"
#include "harness/runner/protocol/event.h"

namespace ranktest::internal {

struct OutOfGpuMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Of one GPU, in bytes.
struct MemoryUsage {
  struct Amount {
    std::uint64_t now = 0;
    std::uint64_t peak = 0;
  };
  std::uint64_t size = 0;
  std::uint64_t held = 0;
  Amount tensors;
};

// Thread-safe. It outlasts a case, since a test may keep a tensor in a static object.
class EmulatedGpus {
 public:
  struct Observers {
    std::function<void(BadAccess)> race;   // Told of each once.
    std::function<void(Launched)> launch;  // These two may be empty.
    std::function<std::int64_t()> now_us;
  };
  // Each GPU has `bytes`, or no limit if that is 0.
  void BeginCase(std::uint64_t bytes, Observers observers);
  // Waits for all that has been launched.
  void EndCase();
  // Races that have been reported will be again.
  void ForgetReports();

  StreamId CreateStream(StreamInfo info);
  void DestroyStream(StreamId stream);
  StreamId PoolStream(int gpu, bool high_priority);
  std::optional<StreamId> FindStream(StreamHandle handle, int gpu);
  StreamInfo InfoOf(StreamId stream);

  // The result is valid until Free(). Throws OutOfGpuMemory.
  Allocation* Allocate(Allocation allocation, StreamId home = kHost);
  // Throws the same before anything is mapped.
  void RequireRoom(int gpu, std::size_t bytes);
  void Free(Allocation* allocation);
  void RecordStream(Allocation& allocation, StreamId stream);
  // The one that the program reaches through this pointer, or null.
  Allocation* Find(const void* pointer);
  // The lowest address of memory that the host may use too, and the one after the highest.
  std::pair<std::uintptr_t, std::uintptr_t> HostBounds();
  MemoryUsage UsageOf(int gpu);
  void ResetPeakOfTensors(int gpu);
  // Over all GPUs.
  MemoryUsage::Amount Held();

  // False if that was so already.
  bool SetPeerAccess(int gpu, int peer, bool enabled);
  bool HasPeerAccess(int gpu, int peer);

  struct Work {
    std::string_view op;  // It must outlast the rank.
    int site;
    std::span<const Operand> operands;
    std::function<std::string(std::size_t)> describe;  // Names an operand that has a race.
    std::int64_t begin_us = 0;                         // From Now(), if it has run already.
  };
  // Notes a launch, and looks for races.
  Launch Run(StreamId stream, const Work& work);
  // 0 unless launches are traced.
  std::int64_t Now() const { return case_.observers.launch ? case_.observers.now_us() : 0; }
  PendingCalls& pending() { return pending_; }
  // Waits for those that a launch on these bytes would need.
  void AwaitPending(StreamId stream, const Footprint& footprint);

  // Host code has been kept from the pointer. False if that was not for a race.
  bool ExplainFault(const void* pointer, bool write, int site);
  void PauseGuards(bool pause);
  // False if the host is free to use the bytes so. It is safe in a signal handler.
  bool MayBeBusy(const void* pointer, std::size_t bytes, bool write) const {
    return guards_.busy().MayConflict(AddressOf(pointer), bytes, write);
  }
  // The host has used these bytes of pinned or managed memory. `op` must outlast the rank.
  void HostUses(const Operand& bytes, std::string_view op, int site);
  void HostFunctionBegins(const VectorClock& before);

  VectorClock Record(StreamId stream);
  VectorClock RecordAllStreams(std::optional<int> gpu);
  void StreamWaits(StreamId stream, const VectorClock& event);
  void AllStreamsWait(int gpu, const VectorClock& event);
  void HostWaits(const VectorClock& event);
  void Synchronize(StreamId stream) { HostWaits(Record(stream)); }
  // If it says yes, the host has as good as waited.
  bool Query(const VectorClock& event);

 private:
  struct Case {
    std::uint64_t bytes_per_gpu = 0;
    Observers observers;
    std::set<std::tuple<int, int, BadAccess::Kind>> reported;  // With their two sites.
    std::set<std::pair<int, int>> peers;
  };

  void CheckRoom(int gpu, std::size_t bytes);
  BadAccess::Kind KindOf(const Race& race) const;
  void Report(const Race& race, const std::function<std::string()>& describe);

  std::mutex mutex_;
  RaceDetector detector_;
  StreamTable streams_{detector_};
  HostGuards guards_{detector_};
  std::map<int, MemoryUsage> usage_;
  // A resize frees the old bytes before their allocation, so an address may be here twice.
  std::multimap<std::uintptr_t, Allocation> allocations_;
  MemoryUsage::Amount held_;
  PendingCalls pending_;
  Case case_;
};

}  // namespace ranktest::internal
