// What is known to have ended before what.
//
// Each stream numbers its launches, and a clock has the last that it knows of each. The host has
// one clock for all its threads, since their locks and flags cannot be seen. That one is spread
// over the streams' timelines, and any other clock refers to a past state of it by an epoch. So a
// clock needs entries only for streams that the host has not waited for. Nor does it need one for a
// stream whose work an older one has taken over, so making ever new streams lengthens no clock.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <boost/container/small_vector.hpp>

namespace ranktest::internal::gpu {

// It rises each time that the host learns of the end of some work.
using Epoch = std::uint64_t;

// For a stream that stands for a library on the host. No wait for a GPU includes it.
inline constexpr int kNoGpu = -1;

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
};

class Timeline;

// A place on a stream.
struct Tick {
  std::shared_ptr<Timeline> stream;
  std::uint64_t count = 0;  // From 1.

  bool is_known_to_host() const;
};

// The part of a stream that lasts for as long as anything refers to one of its launches.
class Timeline {
 public:
  Timeline(std::uint64_t number, StreamInfo info) : number(number), info(std::move(info)) {}

  // The last tick that the host knows of. This alone may be called without the machine's lock.
  std::uint64_t known() const { return known_; }
  bool WasKnown(std::uint64_t tick, Epoch epoch) const;
  // The first launch of an older stream that has followed this one, and how far. It is set once.
  const Tick& heir() const { return heir_; }
  std::uint64_t inherited() const { return inherited_; }
  static void SetHeir(const Tick& last, const Tick& heir);
  // Takes out the ticks whose heir is this stream's `tick` or earlier.
  std::vector<Tick> TakeInherited(std::uint64_t tick);
  // Nobody will ask about an epoch before `oldest`.
  void Learn(std::uint64_t tick, Epoch now, Epoch oldest);

  const std::uint64_t number;
  const StreamInfo info;
  std::string name = info.name;  // The program may give it another.
  std::uint64_t launched = 0;
  std::uint64_t queued = 0;  // The commands that have not ended.
  std::atomic<int> site{0};  // Where the program has got the stream.
  int launching_thread = 0;  // Of the last launch.

 private:
  std::atomic<std::uint64_t> known_{0};
  std::vector<std::pair<Epoch, std::uint64_t>> history_;
  Tick heir_;
  std::uint64_t inherited_ = 0;
  std::multimap<std::uint64_t, std::weak_ptr<Timeline>> taken_over_;  // By their heirs' counts.
};

inline bool Tick::is_known_to_host() const { return stream->known() >= count; }

class Clock {
 public:
  Clock() = default;
  explicit Clock(Epoch epoch) : epoch_(epoch) {}

  bool Knows(const Tick& tick) const;
  void Add(const Tick& tick);
  void Join(const Clock& other);
  // The same, but that it knows the stream only up to this tick.
  Clock UpTo(const Tick& tick) const;
  // For the clock of the launch at `own`. It drops the entries that their heirs stand for.
  void Shorten(const Tick& own);

  Epoch epoch() const { return epoch_; }
  // Those that the host did not know at that epoch.
  const auto& ticks() const { return ticks_; }
  bool is_known_to_host() const;

 private:
  Epoch epoch_ = 0;
  boost::container::small_vector<Tick, 2> ticks_;  // By the numbers of their streams.
};

}  // namespace ranktest::internal::gpu
