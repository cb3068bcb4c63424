// Knows which bytes a rank's calls in flight use, and so when something else touches them.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "harness/runner/calls/footprint.h"
#include "harness/runner/protocol/event.h"

namespace ranktest::internal {

// Any thread may use it. A call is returned as touched only once.
class BytesInUse {
 public:
  // What orders the calls of a group.
  enum class Order : std::uint8_t {
    kOfGloo,
    kOfNccl,  // One stream for collectives and batches, and one for the transfers with each peer.
  };
  struct Use {
    Call call;
    int member = 0;  // The caller's rank within the call's group.
    Footprint footprint;
    std::shared_ptr<void> memory;  // Held, so that it is not given to something else meanwhile.
    // The backend is the user's own, and any of its threads may be doing the call's work.
    bool unknown_backend = false;
    Order order = Order::kOfNccl;
  };
  struct Accessor {
    int thread = 0;
    bool is_main_thread = false;
    bool within_backend = false;
  };
  struct Begun {
    std::vector<Misused> misuses;
    bool alone = true;  // No call in flight writes its bytes, or uses those that it writes.
  };

  // `on_change(any)` is called when the first call comes and when the last one goes.
  void OnFirstAndLast(void (*on_change)(bool any)) { on_change_ = on_change; }

  // The call is in flight until End().
  Begun Begin(Use use, const Accessor& accessor);
  void End(std::uint64_t call);
  // The same for one that has succeeded. What the collectives that it follows wrote may now be
  // read.
  void Complete(std::uint64_t call);

  // Whether a call writes any of the region, or with `or_read` uses any.
  bool IsInFlight(const ByteRegion& region, bool or_read);
  // With `some_elements`, it is not known which bytes of the regions are touched.
  std::optional<Call> Write(const std::vector<ByteRegion>& regions, bool some_elements,
                            const Accessor& accessor);
  std::optional<Call> Read(const std::vector<ByteRegion>& regions, bool some_elements,
                           const Accessor& accessor);

  // `is_intact` tells whether the call's bytes are as they were. It is dropped if a later call
  // shares them.
  void Guard(std::uint64_t call, std::function<bool()> is_intact);
  // Asks it, once, and returns the call if they are not.
  std::optional<Call> Verify(std::uint64_t call);

 private:
  using Lane = std::pair<int, int>;  // A group, and a peer or kCollectives.
  static constexpr int kCollectives = -2;
  struct Entry {
    Use use;
    std::function<bool()> is_intact{};
    bool readable = false;
  };
  struct Group {
    int batch = 0;
    FootprintIndex batch_transfers;
    std::uint64_t readable_before = 0;  // Of its collectives.
  };

  static Lane LaneOf(const Call& call);
  bool IsReadable(const Entry& entry);
  // Of two calls in flight that share bytes.
  bool AreOrdered(const Entry& earlier, const Use& later);
  std::optional<std::uint64_t> FindUnordered(const Use& use, const Accessor& accessor, bool& alone);
  void DropGuards(const Footprint& footprint);
  Entry Remove(std::uint64_t call);

  std::mutex mutex_;
  std::atomic<void (*)(bool)> on_change_{nullptr};
  std::map<std::uint64_t, Entry> entries_;
  std::map<int, Group> groups_;
  std::map<Lane, FootprintIndex> lanes_;
  FootprintIndex guarded_;
};

}  // namespace ranktest::internal
