// Work that the program takes to be queued on a stream, and that is not done yet: collectives whose
// bytes Gloo still carries, host functions, and copies that need either. The host waits for one
// only when it needs its bytes, or waits for the stream.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "harness/emulator/gpu/race_detector.h"
#include "harness/runner/calls/footprint.h"

namespace ranktest::internal {

// Thread-safe, and it holds no lock of its own while it waits. It throws what `finish` throws.
class PendingCalls {
 public:
  struct Call {
    Launch launch;
    Footprint footprint;
    std::function<bool()> is_done;  // Empty if it is as good as done once those before it are.
    std::function<void()> finish;   // Waits for it. It is called once.
    bool holds_up_all = false;      // Whatever follows it waits, since its bytes are not known.
    // With that: its end orders it after other threads, so no race can be judged before.
    bool joins_threads = false;
  };

  void Add(Call call);
  bool empty() const { return count_ == 0; }

  // Those that work on these bytes needs, if it follows `clock`. False if there were none.
  bool FinishNeeded(const Footprint& footprint, const VectorClock& clock);
  // Those of them that join threads.
  void FinishJoins(const VectorClock& clock);
  // Runs `work` after those that it needs, and unless that is at once,
  // it becomes a pending call itself.
  void RunWhenReady(const Launch& launch, Footprint footprint, const VectorClock& clock,
                    std::function<void()> work);
  // Those that have ended once `clock` has come to pass.
  void FinishKnownTo(const VectorClock& clock);
  bool AreDone(const VectorClock& clock);

 private:
  struct Entry {
    explicit Entry(Call given) : call(std::move(given)) {}
    const Call call;
    std::mutex finishing;
    bool finished = false;
  };
  using Entries = std::map<std::uint64_t, std::shared_ptr<Entry>>;

  Entries KnownTo(const VectorClock& clock);
  Entries Needed(const Footprint& footprint, const VectorClock& clock);
  void Finish(const Entries& entries);

  std::mutex mutex_;
  Entries entries_;
  FootprintIndex index_;
  Entries holding_up_all_;
  std::uint64_t added_ = 0;
  std::atomic<std::size_t> count_{0};
};

}  // namespace ranktest::internal
