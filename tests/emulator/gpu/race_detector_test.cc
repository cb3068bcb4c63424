// Compares the detector with a model that keeps every access, byte and edge of a random program.

#include "harness/emulator/gpu/race_detector.h"

#include <bitset>
#include <random>

#include <gtest/gtest.h>

#include "tests/tools/rounds.h"

namespace ranktest::internal {
namespace {

constexpr std::size_t kSteps = 40;
constexpr std::size_t kStreams = 4;  // With the host.

class RandomProgram {
 public:
  explicit RandomProgram(std::uint32_t seed) : dice_(seed), waits_in_ten_(5 + seed % 5) {
    for (std::size_t i = 1; i < kStreams; ++i) detector_.NewStream();
  }

  // Up to the first race, which both must find at the same step. False if there was none.
  bool Run() {
    for (std::size_t step = 0; step < kSteps; ++step) {
      const StreamId stream = dice_() % kStreams;
      if (dice_() % 10 < waits_in_ten_) {
        Synchronise(stream);
      } else if (Use(stream)) {
        return true;
      }
    }
    return false;
  }

 private:
  using Steps = std::bitset<kSteps>;  // Of `uses_`.
  struct Usage {
    std::bitset<64> bytes;
    bool write;
  };

  void Synchronise(StreamId stream) {
    const StreamId other = dice_() % kStreams;
    events_.emplace_back(detector_.Now(other), before_[other] | before_[kHost]);
    // Mostly the one just recorded.
    const auto& [clock, steps] =
        dice_() % 4 == 0 ? events_[dice_() % events_.size()] : events_.back();
    detector_.Wait(stream, clock);
    before_[stream] |= steps;
  }

  // A block of an 8 by 8 matrix, with every row or every other.
  bool Use(StreamId stream) {
    const auto below = [this](std::int64_t bound) {
      return static_cast<std::int64_t>(dice_()) % bound;
    };
    const std::int64_t rows = 1 + below(3);
    const std::int64_t columns = 1 + below(4);
    const std::int64_t stride = 8 * (1 + below(2));
    const std::int64_t start = 8 * below(4) + below(4);
    Usage usage{{}, below(3) == 0};
    for (std::int64_t i = 0; i < rows * columns; ++i)
      usage.bytes.set(static_cast<std::size_t>(start + i / columns * stride + i % columns));

    before_[stream] |= before_[kHost];
    bool expected = false;
    for (std::size_t i = 0; i < uses_.size(); ++i) {
      expected = expected || (!before_[stream][i] && (usage.write || uses_[i].write) &&
                              (usage.bytes & uses_[i].bytes).any());
    }
    before_[stream].set(uses_.size());
    uses_.push_back(usage);

    std::vector<Race> races;
    const ByteRegion region(static_cast<std::uintptr_t>(start), 1, {rows, columns}, {stride, 1});
    detector_.Touch(log_, {detector_.Begin(stream, "", 0), region, usage.write}, races);
    EXPECT_EQ(!races.empty(), expected);
    return expected;
  }

  std::mt19937 dice_;
  std::uint32_t waits_in_ten_;
  RaceDetector detector_;
  AccessLog log_;
  std::vector<Usage> uses_;
  std::array<Steps, kStreams> before_;
  std::vector<std::pair<VectorClock, Steps>> events_;
};

TEST(RaceDetectorProperty, ItAgreesWithBruteForce) {
  int racy = 0;
  const int programs = Rounds(5000);
  for (int seed = 0; seed < programs; ++seed) {
    racy += RandomProgram(static_cast<std::uint32_t>(seed)).Run() ? 1 : 0;
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
  }
  EXPECT_GT(racy, programs / 5);
  EXPECT_LT(racy, programs * 4 / 5);
}

class TwoStreams : public testing::Test {
 protected:
  std::vector<Race> Use(AccessLog& log, StreamId stream, bool write) {
    std::vector<Race> races;
    detector.Touch(log, {detector.Begin(stream, "", 0), ByteRegion(0, 4, {8}, {1}), write}, races);
    return races;
  }

  // Memory of the home stream is read by the other, and freed.
  void LendAndFree(bool recorded) {
    AccessLog log = detector.Allocate(home);
    Use(log, side, false);
    if (recorded) log.recorded = {side};
    detector.Free(log);
  }

  RaceDetector detector;
  StreamId home = detector.NewStream();
  StreamId side = detector.NewStream();
};

TEST_F(TwoStreams, FreedMemoryMayBeReusedUnlessTheStreamWasRecorded) {
  for (const bool recorded : {true, false}) {
    LendAndFree(recorded);
    AccessLog next = detector.Allocate(home);
    EXPECT_EQ(Use(next, home, true).size(), recorded ? 0 : 1);
  }
}

TEST_F(TwoStreams, AWaitAfterTheNextAllocationIsInTime) {
  LendAndFree(false);
  AccessLog next = detector.Allocate(home);
  detector.Wait(home, detector.Now(side));
  EXPECT_TRUE(Use(next, home, true).empty());
}

TEST_F(TwoStreams, TheLogDoesNotGrowThoughTheHostNeverWaits) {
  AccessLog weights = detector.Allocate(home);
  for (int step = 0; step < Rounds(100'000); ++step) {
    Use(weights, home, false);
    Use(weights, side, false);
    if (step % 1000 == 0) Use(weights, home, true);
    LendAndFree(false);
  }
  EXPECT_LE(weights.accesses.size(), 3);
  EXPECT_EQ(detector.Allocate(home).inherited.size(), 1);
}

}  // namespace
}  // namespace ranktest::internal
