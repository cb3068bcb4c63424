// Finds uses of the same bytes that nothing orders. It must see each command after all those that
// the command follows.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "harness/emulator/gpu/clock.h"
#include "harness/runner/calls/footprint.h"

namespace ranktest::internal::gpu {

// What to say in place of the usual, if a later use races with a command. Null for the usual.
using Advice = std::shared_ptr<std::atomic<const char*>>;

// A command, as far as a report needs it.
struct Launch {
  Tick tick;  // It has no stream if this is the host's own doing.
  std::string_view op;
  int site = 0;
  std::uint64_t number = 0;  // In the order in which the host has launched, over all streams.
  std::uint64_t failures_before = 0;
  int thread = 0;
  Advice advice{};
  std::string_view line{};  // Within a kernel.
  std::shared_ptr<const std::string> range{};
};

enum class Extent : std::uint8_t {
  kAll,
  kPicked,   // Some of the region, chosen by an index or a mask.
  kUnknown,  // Perhaps none of it. A race with such a use is only possible.
};

// Some bytes, by the program's addresses, and what is done with them.
struct Use {
  ByteRegion region;
  bool write;
  Extent extent = Extent::kAll;
  std::shared_ptr<const ByteRuns> runs{};  // If given, only these bytes of the region.
  // For kPicked, it may find out which. That is dear, and asked only if it would decide a race.
  std::shared_ptr<const std::function<ByteRuns()>> find_picked{};
  bool is_strong = false;  // It is atomic or volatile.
};

// Whether it writes no more than a word, which a kernel may be polling.
bool MayBeFlag(const Use& use);
// Whether the two would race if nothing ordered them.
bool Conflict(const Use& a, const Use& b);
// Whether all that conflicts with `earlier` conflicts with `later` too.
bool Includes(const Use& later, const Use& earlier);

struct Access {
  Launch launch;
  Use use;
  bool is_of_freed =
      false;  // It has used freed memory, which the allocator may have given out again.
};

// The accesses to one allocation with which a later one may still race. Not thread-safe.
class AccessLog {
 public:
  // Returns those with which it races. No clock of a later access has an epoch before `oldest`.
  std::vector<Access> Add(const Access& access, const Clock& clock, Epoch oldest);

 private:
  // Those of one stream. So the many that are in order need not be looked at.
  struct Lane {
    Tick last;
    std::map<std::uint64_t, Access> accesses{};
    FootprintIndex index{};
    std::size_t size_after_sweep = 0;

    void Erase(std::uint64_t id);
    void Judge(const Access& access, const Clock& clock, std::vector<Access>& races);
    void Sweep(Epoch oldest);
  };

  std::vector<Lane> lanes_;
  std::uint64_t added_ = 0;
};

}  // namespace ranktest::internal::gpu
