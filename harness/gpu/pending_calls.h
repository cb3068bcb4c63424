// Collectives that the program takes to be queued on a stream, while Gloo still carries their
// bytes. The host waits for one only when it needs those bytes, or waits for the stream.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "harness/calls/footprint.h"
#include "harness/gpu/race_detector.h"

namespace ranktest::internal {

// Thread-safe, and it holds no lock of its own while it waits. It throws what `finish` throws.
class PendingCalls {
 public:
  struct Call {
    Launch launch;
    Footprint footprint;
    std::function<bool()> is_done;
    std::function<void()> finish;  // Waits for it. It is called once.
  };

  void Add(Call call);
  bool empty() const { return count_ == 0; }

  void FinishConflicts(const Footprint& footprint);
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
  void Finish(const Entries& entries);

  std::mutex mutex_;
  Entries entries_;
  FootprintIndex index_;
  std::uint64_t added_ = 0;
  std::atomic<std::size_t> count_{0};
};

}  // namespace ranktest::internal
