// The streams of a rank's GPUs: their kinds and handles, and the order that the default stream
// imposes without being asked.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/emulator/gpu/race_detector.h"

namespace ranktest::internal {

// A cudaStream_t as a number, which is also the id of a c10::Stream. 0 is a GPU's default stream.
using StreamHandle = std::int64_t;

struct StreamInfo {
  enum class Kind : std::uint8_t {
    kNonBlocking,
    kDefault,
    kBlocking,  // It and the default stream wait for each other.
    kOfGroup,   // libtorch's own, which the program cannot name.
  };

  int gpu;
  Kind kind;
  int priority = 0;
  std::string name{};  // As a sentence has it.
  StreamHandle handle = 0;
};

// Not thread-safe.
class StreamTable {
 public:
  explicit StreamTable(RaceDetector& detector) : detector_(detector) {}

  // Without a name it gets a number.
  StreamId Create(StreamInfo info);
  // Its launches go on.
  void Destroy(StreamId stream);
  // Each GPU hands out the same 32 in turn, as libtorch does, for each of two priorities.
  StreamId FromPool(int gpu, bool high_priority);
  void RewindPools() { pool_turns_.clear(); }

  // `gpu` says whose default stream is meant. Nothing for a handle that is not a live stream's.
  std::optional<StreamId> Find(StreamHandle handle, int gpu);
  const StreamInfo& operator[](StreamId stream) const { return streams_[stream]; }

  // Call it before anything is queued on the stream.
  void ImposeOrder(StreamId stream);
  // All that has been launched on the GPU, or with no GPU, anywhere.
  VectorClock RecordAll(std::optional<int> gpu);
  // Also those that are yet to be made.
  void AllWait(int gpu, const VectorClock& event) { gpus_[gpu].all_wait_for.Join(event); }

 private:
  struct Gpu {
    std::optional<StreamId> default_stream;
    std::vector<StreamId> blocking;
    VectorClock all_wait_for;
  };
  using Pool = std::pair<int, bool>;

  RaceDetector& detector_;
  std::vector<StreamInfo> streams_{{-1, StreamInfo::Kind::kNonBlocking, 0, "the host"}};
  std::deque<StreamId> destroyed_;
  std::map<int, Gpu> gpus_;
  std::map<Pool, std::vector<StreamId>> pools_;
  std::map<Pool, std::size_t> pool_turns_;
  std::int64_t created_ = 0;
  int numbered_ = 0;
};

}  // namespace ranktest::internal
