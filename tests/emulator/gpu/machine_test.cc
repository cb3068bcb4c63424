#include <malloc.h>
#include <sys/mman.h>

#include <thread>

#include <gmock/gmock.h>

#include "tests/emulator/gpu/test_machine.h"

namespace ranktest::internal::gpu {
namespace {

class TwoStreams : public testing::Test {
 protected:
  // Memory of the home stream is read by the other, and freed.
  void LendAndFree(bool recorded) {
    const auto memory = machine.NewMemory(32, home);
    machine.UseAll(side, memory, false);
    if (recorded) machine.RecordStream(*memory, side);
    machine.Free(memory);
  }

  TestMachine machine;
  Stream home = machine.NewStream();
  Stream side = machine.NewStream();
};

TEST_F(TwoStreams, FreedMemoryMayBeReusedUnlessTheStreamWasRecorded) {
  for (const bool recorded : {true, false}) {
    LendAndFree(recorded);
    machine.UseAll(home, machine.NewMemory(32, home), true);
    EXPECT_EQ(machine.races().size(), recorded ? 0 : 1);
  }
}

TEST_F(TwoStreams, AWaitAfterTheNextAllocationIsInTime) {
  LendAndFree(false);
  const auto next = machine.NewMemory(32, home);
  machine.StreamWaits(home, machine.Record(side));
  machine.UseAll(home, next, true);
  EXPECT_THAT(machine.races(), testing::IsEmpty());
}

TEST_F(TwoStreams, NothingGrowsThoughTheHostNeverWaits) {
  if (UNDER_SANITIZER) GTEST_SKIP() << "a sanitizer has a heap of its own";
  const auto weights = machine.NewMemory(32, home);
  const auto heap_after = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      machine.UseAll(home, weights, step % 1000 == 0);
      machine.UseAll(side, weights, false);
      LendAndFree(false);
    }
    return mallinfo2().uordblks;
  };
  const std::size_t early = heap_after(1000);
  EXPECT_LT(heap_after(50'000), early + (64 << 10));
}

TEST_F(TwoStreams, AQueryFirstSaysNoUnlessTheHostKnows) {
  const Event done = machine.UseAll(home, machine.NewMemory(1), true);
  EXPECT_FALSE(machine.Query(done));
  EXPECT_TRUE(machine.Query(done));
  EXPECT_TRUE(machine.Query(done));
  EXPECT_TRUE(machine.Query(machine.Record(side)));
}

TEST_F(TwoStreams, AnErrorOfQueuedWorkIsThrownOnceByAWaitThatCoversIt) {
  const Event call = machine.OpenCall(home);
  machine.UseAll(home, machine.NewMemory(1), true,
                 [](const Event& /*own*/) { throw std::range_error("late"); });
  machine.Finish(call);
  machine.HostWaits(call, "");
  EXPECT_THROW(machine.Synchronize(home, ""), std::range_error);
  machine.Synchronize(home, "");
}

TEST_F(TwoStreams, AFlagMayBeWrittenAgainBetweenTwoReadsOfAPollUnlessTheReaderAsksForIt) {
  const auto memory = machine.Allocate({Allocation::Kind::kRaw, kPinned, 4});
  const Operands flag{{memory, {memory->whole(), true}}};
  const auto read = [&] {
    return machine.NotePoll(memory->begin, this, 0).value_or(Poll{}).is_repeated;
  };
  const Event launch =
      machine.Enqueue(home, {Command::Kind::kLaunch, "", 0, {}, [](const Event& /*own*/) {}});
  machine.Touch(launch, flag);
  EXPECT_FALSE(read());
  machine.Touch(launch, flag);
  EXPECT_TRUE(read());
  machine.Finish(launch);
  machine.Synchronize(home, "");
  EXPECT_THAT(machine.races(), testing::IsEmpty());

  machine.UseAll(home, memory, true);
  EXPECT_FALSE(read());
  machine.UseAll(home, memory, true);
  EXPECT_EQ(machine.races().size(), 1);
  machine.Synchronize(home, "");
}

TEST_F(TwoStreams, ALongQueueEndsWithoutRecursion) {
  const Event first = machine.OpenCall(home);
  int runs = 0;
  const auto memory = machine.NewMemory(1);
  for (int i = 0; i < 4000; ++i) {
    machine.UseAll(home, memory, true, [&runs](const Event& /*own*/) { ++runs; });
    machine.StreamWaits(side, machine.Record(home));
  }
  EXPECT_EQ(runs, 0);
  machine.Finish(first);
  machine.Synchronize(side, "");
  EXPECT_EQ(runs, 4000);
}

TEST_F(TwoStreams, MemoryIsPoisonedWhenItIsFirstReachedAndCostsNothingBefore) {
  constexpr std::size_t kBytes = std::size_t{4} << 30;
  const auto memory = machine.NewMemory(kBytes);
  char* const middle = memory->Reach(memory->begin + kBytes / 2, 2);
  middle[0] = 7;
  EXPECT_THAT(std::span(memory->Reach(memory->begin + kBytes / 2, 2), 2),
              testing::ElementsAre(7, static_cast<char>(kPoison)));
  std::vector<unsigned char> is_resident(kBytes / PageSize());
  ASSERT_EQ(mincore(memory->Reach(memory->begin, 0), kBytes, is_resident.data()), 0);
  EXPECT_LT(static_cast<std::size_t>(std::ranges::count(is_resident, 1)) * PageSize(),
            kBytes / 100);
}

// The counter has no lock. So under ThreadSanitizer this also shows that the order is real.
TEST(MachineWithThreads, CommandsThatEventsOrderNeverOverlap) {
  constexpr int kThreads = 4;
  constexpr int kTurns = 300;
  TestMachine machine({.holdback = std::chrono::milliseconds(50)});
  const auto memory = machine.NewMemory(4);
  int counter = 0;
  const auto count = [&counter](const Event& /*own*/) { ++counter; };
  std::mutex mutex;
  Event last;
  std::vector<std::jthread> threads;
  while (threads.size() < kThreads) {
    threads.emplace_back([&] {
      const Stream own = machine.NewStream();
      for (int turn = 0; turn < kTurns; ++turn) {
        std::unique_lock lock(mutex);
        machine.StreamWaits(own, last);
        const Event event = last =
            turn % 7 == 0 ? machine.Enqueue(own, {Command::Kind::kHostFunction, "", 0, {}, count})
                          : machine.UseAll(own, memory, true, count);
        lock.unlock();
        turn % 50 == 0 ? machine.HostWaits(event, "") : static_cast<void>(machine.Query(event));
      }
    });
  }
  threads.clear();
  machine.HostWaits(last, "");
  EXPECT_EQ(counter, kThreads * kTurns);
  EXPECT_THAT(machine.races(), testing::IsEmpty());
}

}  // namespace
}  // namespace ranktest::internal::gpu
