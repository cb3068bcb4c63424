// Regions, and what is built on them, against models that look at every byte and every pair.
#include <random>
#include <set>

#include <gmock/gmock.h>

#include "harness/runner/calls/bytes_in_use.h"
#include "harness/runner/calls/start_order.h"
#include "tests/tools/rounds.h"

namespace ranktest::internal::bytes {
namespace {

using Bytes = std::set<std::int64_t>;

// Adds its bytes to `bytes`.
ByteRegion RandomRegion(std::mt19937& dice, Bytes& bytes, int space = 60) {
  const auto below = [&](int bound) {
    return static_cast<std::int64_t>(dice() % static_cast<unsigned>(bound));
  };
  const std::int64_t start = 1 + below(space);
  const std::int64_t width = 1 + below(2);
  const std::vector sizes{below(4), 1 + below(4), 1 + below(3)};
  const std::vector strides{below(25), below(8), below(4)};
  for (std::int64_t i = 0; i < sizes[0] * sizes[1] * sizes[2] * width; ++i) {
    const std::int64_t n = i / width;
    bytes.insert(start + i % width +
                 width * (n % sizes[0] * strides[0] + n / sizes[0] % sizes[1] * strides[1] +
                          n / sizes[0] / sizes[1] * strides[2]));
  }
  return {static_cast<std::uintptr_t>(start), width, sizes, strides};
}

bool Share(const Bytes& a, const Bytes& b) {
  return std::ranges::any_of(a, [&](auto byte) { return b.contains(byte); });
}

TEST(ByteRegions, OverlapExactlyWhenTheyShareAByte) {
  std::mt19937 dice(1);
  for (int round = 0; round < Rounds(20000); ++round) {
    Bytes a;
    Bytes b;
    const ByteRegion first = RandomRegion(dice, a);
    const ByteRegion second = RandomRegion(dice, b);
    ASSERT_EQ(first.Overlaps(second), Share(a, b)) << round;
    ASSERT_TRUE(!first.Covers(second) || std::ranges::includes(a, b)) << round;
  }
}

struct Modelled {
  Bytes read;
  Bytes written;
  StartOrder::Entry entry;
  bool started = false;

  bool ConflictsWith(const Modelled& other) const {
    return (!entry.set || entry.set != other.entry.set) &&
           (Share(written, other.written) || Share(written, other.read) ||
            Share(read, other.written));
  }
};

Modelled RandomCall(std::mt19937& dice) {
  Modelled call;
  if (dice() % 2 == 0) call.entry.footprint.read.push_back(RandomRegion(dice, call.read, 300));
  for (auto left = dice() % 3; left > 0; --left)
    call.entry.footprint.written.push_back(RandomRegion(dice, call.written, 300));
  if (dice() % 2 == 0) call.entry.peer = static_cast<int>(dice() % 3);
  if (call.entry.peer && dice() % 2 == 0) call.entry.set = static_cast<int>(dice() % 2);
  return call;
}

TEST(StartOrder, StartsEachCallExactlyWhenNoEarlierOneIsInItsWay) {
  for (std::uint32_t seed = 0; seed < Rounds(75); ++seed) {
    std::mt19937 dice(seed);
    StartOrder order;
    std::map<std::uint64_t, Modelled> unfinished;
    for (std::uint64_t step = 1; step < 100 || !unfinished.empty(); ++step) {
      if (step < 100 && dice() % 3 != 0) {
        order.Add(step, (unfinished[step] = RandomCall(dice)).entry);
      } else if (!unfinished.empty()) {
        const auto call =
            std::next(unfinished.begin(), static_cast<int>(dice() % unfinished.size()));
        if (!call->second.started) continue;
        order.Finish(call->first);
        unfinished.erase(call);
      }
      while (const auto ready = order.TakeReady()) unfinished.at(*ready).started = true;
      for (auto call = unfinished.begin(); call != unfinished.end(); ++call) {
        const bool held = std::any_of(unfinished.begin(), call, [&](const auto& earlier) {
          return earlier.second.ConflictsWith(call->second) ||
                 (!earlier.second.started && earlier.second.entry.peer == call->second.entry.peer);
        });
        ASSERT_EQ(call->second.started, !held) << "seed " << seed << ", call " << call->first;
      }
    }
  }
}

TEST(StartOrder, CallsOnOneTensorEachWaitForOne) {
  StartOrder order;
  const StartOrder::Entry entry{{{}, {ByteRegion(64, 4, {8}, {2})}}, {}, {}};
  order.Add(1, entry);
  for (std::uint64_t call = 2; call < 10; ++call)
    EXPECT_THAT(order.Add(call, entry), testing::ElementsAre(call - 1));
}

BytesInUse::Use UseOf(std::uint64_t number, int group, const Footprint& footprint) {
  BytesInUse::Use use;
  use.call.number = number;
  use.call.group = group;
  use.call.thread = 7;
  use.footprint = footprint;
  return use;
}

TEST(BytesInUse, AWriteIsFoundExactlyIfItTouchesACallInFlight) {
  std::mt19937 dice(2);
  BytesInUse bytes;
  std::map<std::uint64_t, Bytes> in_flight;
  for (std::uint64_t number = 1; number < Rounds(5000); ++number) {
    const Modelled call = RandomCall(dice);
    ASSERT_TRUE(bytes.Begin(UseOf(number, 1, call.entry.footprint), {}).misuses.empty());
    (in_flight[number] = call.read).insert(call.written.begin(), call.written.end());
    if (const std::uint64_t ended = number - dice() % 9; in_flight.erase(ended) != 0)
      bytes.End(ended);
    Bytes written;
    const std::optional<Call> hit = bytes.Write({RandomRegion(dice, written, 300)}, false, {});
    if (hit) {
      ASSERT_TRUE(Share(in_flight.extract(hit->number).mapped(), written)) << number;
      continue;
    }
    for (const auto& [other, used] : in_flight) ASSERT_FALSE(Share(used, written)) << number;
  }
}

TEST(BytesInUse, AnOutputMayBeReadOnceALaterCollectiveIsComplete) {
  const ByteRegion input(64, 4, {8}, {1});
  const ByteRegion output(640, 4, {8}, {1});
  for (const std::uint64_t completed : {1, 3, 4}) {
    BytesInUse bytes;
    bytes.Begin(UseOf(1, 1, {}), {});
    bytes.Begin(UseOf(2, 1, {{input}, {output}}), {});
    bytes.Begin(UseOf(3, 1, {}), {});
    bytes.Begin(UseOf(4, 2, {}), {});
    bytes.Complete(completed);
    EXPECT_FALSE(bytes.Read({input}, false, {}));
    EXPECT_EQ(bytes.Read({output}, false, {}).has_value(), completed != 3) << completed;
  }
}

TEST(BytesInUse, AGuardGoesWhenALaterCallSharesItsBytes) {
  const ByteRegion region(64, 4, {8}, {1});
  for (const bool shares : {false, true}) {
    BytesInUse bytes;
    bytes.Begin(UseOf(1, 1, {{region}, {}}), {});
    bytes.Guard(1, [] { return false; });
    const Footprint later = shares ? Footprint{{}, {region}} : Footprint{{region}, {}};
    EXPECT_EQ(bytes.Begin(UseOf(2, 1, later), {}).alone, !shares);
    EXPECT_EQ(bytes.Verify(1).has_value(), !shares);
  }
}

TEST(BytesInUse, OnlyTheTestsOwnThreadsAreAccusedBesideAnUnknownBackend) {
  const ByteRegion region(64, 4, {8}, {1});
  BytesInUse bytes;
  BytesInUse::Use use = UseOf(1, 1, {{}, {region}});
  use.unknown_backend = true;
  bytes.Begin(use, {});
  EXPECT_FALSE(bytes.Write({region}, false, {.thread = 8}));
  EXPECT_FALSE(bytes.Write({region}, false, {.thread = 7, .within_backend = true}));
  EXPECT_TRUE(bytes.Write({region}, false, {.thread = 7}));
}

}  // namespace
}  // namespace ranktest::internal::bytes
