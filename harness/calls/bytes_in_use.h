// Knows which bytes a rank's calls in flight use, and so when something writes to them.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "harness/calls/footprint.h"
#include "harness/protocol/call.h"

namespace ranktest::internal {

// Any thread may use it. A call is returned as written to only once.
class BytesInUse {
 public:
  struct Use {
    Call call;
    int member = 0;  // The caller's rank within the call's group.
    Footprint footprint;
    std::shared_ptr<void> memory;  // Held, so that it is not given to something else meanwhile.
    // The backend is the user's own, and any of its threads may be doing the call's work.
    bool unknown_backend = false;
  };
  struct Writer {
    int thread = 0;
    bool is_main_thread = false;
    bool within_backend = false;
  };
  struct Conflict {
    Call call;
    std::string writer;
  };

  // `on_change(any)` is called when the first call comes and when the last one goes.
  void OnFirstAndLast(void (*on_change)(bool any)) { on_change_ = on_change; }

  // The call is in flight until End(). Calls of one group run in order, except for the transfers of
  // a batch. Returns the calls that this one writes to, or is written to by in its batch.
  std::vector<Conflict> Begin(Use use, const Writer& writer);
  void End(std::uint64_t call);

  // With `some_elements`, it is not known which bytes of the regions are written.
  std::optional<Call> Write(const std::vector<ByteRegion>& regions, bool some_elements,
                            const Writer& writer);

 private:
  struct Group {
    FootprintIndex all;
    int batch = 0;
    FootprintIndex batch_transfers;
  };

  // For the indexes' searches. It notes in `hit` the first call that `writer` has no part in.
  auto Accuser(const Writer& writer, std::optional<std::uint64_t>& hit) const;
  Use Remove(std::uint64_t call);

  std::mutex mutex_;
  std::atomic<void (*)(bool)> on_change_{nullptr};
  std::map<std::uint64_t, Use> uses_;
  std::map<int, Group> groups_;
};

}  // namespace ranktest::internal
