// The streams of a rank's GPUs: their handles, the ends of their queues, and the order that the
// default stream imposes without being asked.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "harness/emulator/gpu/scheduler.h"

namespace ranktest::internal::gpu {

// A cudaStream_t as a number, which is also the id of a c10::Stream. 0 is a GPU's default stream.
using StreamHandle = std::int64_t;

class Queue {
 public:
  Queue(std::shared_ptr<Timeline> timeline, StreamHandle handle)
      : timeline(std::move(timeline)), handle(handle) {}

  const StreamInfo& info() const { return timeline->info; }

  const std::shared_ptr<Timeline> timeline;
  const StreamHandle handle;
  // It rises with each command, event and wait that the program puts there.
  std::atomic<std::uint64_t> marks{0};
  // Its work goes to a graph, so none may come to the machine.
  std::atomic<bool> is_captured{false};

 private:
  friend class StreamTable;
  Event tail_;
};
using Stream = std::shared_ptr<Queue>;

// Not thread-safe.
class StreamTable {
 public:
  explicit StreamTable(Scheduler& scheduler) : scheduler_(scheduler) {}

  // Without a name it gets a number.
  Stream Create(StreamInfo info);
  // Its commands go on.
  void Destroy(const Stream& stream) { by_handle_.erase(stream->handle); }
  // Each GPU hands out the same 32 in turn, as libtorch does, for each of two priorities.
  Stream FromPool(int gpu, bool high_priority);
  // The pools begin anew, and the lines of an earlier case are forgotten.
  void BeginCase();
  // All that the program has made on the GPU.
  void DestroyAll(int gpu);
  // `gpu` says whose default stream is meant. Null for a handle that is not a live stream's.
  Stream Find(StreamHandle handle, int gpu);

  // All that the stream's next command would follow. The host's epoch is `now`.
  Event Tail(const Stream& stream, Epoch now);
  // `tail` must follow Tail().
  void Extend(const Stream& stream, Event tail);
  // The same for all streams of the GPU, or with no GPU, of all.
  Event TailOfAll(std::optional<int> gpu, Epoch now);
  // Also those that are yet to be made.
  void AllWait(int gpu, const Event& event, Epoch now);

 private:
  using Streams = std::map<std::uint64_t, Stream>;
  struct Gpu {
    Stream default_stream;
    Event all_wait_for;
    // Each of these two has at least those whose tails the host does not know.
    Streams used;
    Streams ahead_of_default;  // Blocking ones that the default stream has yet to follow.
    std::size_t used_after_sweep = 0;
  };
  using Pool = std::pair<int, bool>;

  static void Sweep(Gpu& gpu);

  Scheduler& scheduler_;
  std::map<StreamHandle, Stream> by_handle_;
  std::map<int, Gpu> gpus_;
  std::map<Pool, std::vector<Stream>> pools_;
  std::map<Pool, std::size_t> pool_turns_;
  std::uint64_t created_ = 0;
  int numbered_ = 0;
};

}  // namespace ranktest::internal::gpu
