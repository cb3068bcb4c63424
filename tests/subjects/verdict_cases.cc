// Cases that go wrong on purpose, without libtorch.

#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include <gmock/gmock.h>
#include <ranktest/ranktest.h>

#include "tests/subjects/mishaps.h"

namespace {

using ranktest::Barrier;
using ranktest::Rank;

DIST_TEST(Verdict, OneRankFails) {
  std::printf("hello from %d\n", Rank());
  EXPECT_NE(Rank(), 1) << "only one";  // <one rank>
}

DIST_TEST(Verdict, AllFailAlike, WorldSizes(8)) { EXPECT_EQ(1 + 1, 3); }

DIST_TEST(Verdict, TwoFailApart, WorldSizes(3)) {
  EXPECT_NE(Rank(), 0) << "first's own";
  EXPECT_NE(Rank(), 2) << "last's own";
}

DIST_TEST(Verdict, AssertsWhilePeersWait, WorldSizes(4)) {
  ASSERT_NE(Rank(), 1);
  Barrier();
}

DIST_TEST(Verdict, AssertsWhilePeerSleeps) {
  ASSERT_NE(Rank(), 1);
  SleepForEver();
}

DIST_TEST(Verdict, ExpectsAndReturnsWhilePeerWaits) {
  if (Rank() == 1) {
    ADD_FAILURE() << "gives up";
    return;
  }
  Barrier();
}

DIST_TEST(Verdict, GoesOnAfterExpect) {
  EXPECT_NE(Rank(), 1);
  Barrier();
  // Longer than peers get after a fatal failure.
  std::this_thread::sleep_for(std::chrono::milliseconds(900));
  Barrier();
  RecordProperty("reached_the_end", "yes");
}

DIST_TEST(Verdict, Throws) {
  if (Rank() == 1) throw std::runtime_error("thrown on purpose");
}

DIST_TEST(Verdict, ThrowsInThread) {
  if (Rank() == 1) std::thread([] { throw std::runtime_error("lost in a thread"); }).join();
}

DIST_TEST(Verdict, DereferencesNull, WorldSizes(3)) {
  if (Rank() == 1) DEREFERENCE_NULL();  // <null>
  Barrier();                            // <peers of null>
  std::puts("not reached");
}

int Recurse(int depth) {
  volatile char ballast[512] = {};  // NOLINT(modernize-avoid-c-arrays)
  return depth < 0 ? 0 : Recurse(depth + 1) + ballast[0];
}
DIST_TEST(Verdict, OverflowsItsStack) { EXPECT_EQ(Rank() == 1 ? Recurse(0) : 0, 0); }

DIST_TEST(Verdict, ExpectsThenCrashes) {
  if (Rank() == 0) return;
  std::printf("no line end");
  ADD_FAILURE() << "before the crash";
  std::abort();
}

DIST_TEST(Verdict, ExitsWithZero) {
  if (Rank() == 1) std::exit(0);  // <exit>
}

DIST_TEST(Verdict, AllLeaveQuietly) { _exit(0); }
DIST_TEST(Verdict, ExitsWithSkipStatus) { _exit(113); }

DIST_TEST(Verdict, IsKilled) {
  if (Rank() == 1) kill(0, SIGKILL);
}

DIST_TEST(Verdict, ChildFinishesInItsPlace) {
  if (Rank() == 0 || fork() == 0) return;
  wait(nullptr);
  _exit(0);
}

DIST_TEST(Verdict, ClosesAllDescriptors) {
  for (int fd = 3; Rank() == 1 && fd < 256; ++fd) close(fd);
}

DIST_TEST(Verdict, KillsItsRankParent) {
  if (Rank() == 1) kill(getppid(), SIGKILL);
  SleepForEver();
}

DIST_TEST(Verdict, OneSkipsOneFails) {
  if (Rank() == 0) GTEST_SKIP() << "not for rank 0";
  ADD_FAILURE() << "[  SKIPPED ] is only text";
}

DIST_TEST(Verdict, OneSkips) {
  if (Rank() == 0) GTEST_SKIP() << "not for rank 0";
  Barrier();
}

DIST_TEST(Verdict, AllSkip) { GTEST_SKIP() << "no widget here"; }

DIST_TEST(Verdict, AllSkipOneLate) {
  if (Rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(900));
  GTEST_SKIP();
}

DIST_TEST(Verdict, Passes, Labels("quick", "two words")) {
  EXPECT_LT(Rank(), ranktest::WorldSize());
}

DIST_TEST(Hang, Spins, WorldSizes(4), Timeout(1s)) {
  std::signal(SIGTERM, SIG_IGN);
  volatile bool spin = Rank() == 0;
  // clang-format off
  while (spin) {}  // <spin>
  // clang-format on
  Barrier();  // <peers of spin>
  std::puts("not reached");
}

DIST_TEST(Hang, CannotAnswer, WorldSizes(2), Timeout(1s)) {
  if (Rank() == 0) std::raise(SIGSTOP);
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  SleepForEver();
}

class BlockedTearDown : public testing::Test {
  void TearDown() override { SleepForEver(); }  // <blocked teardown>
};
DIST_TEST_F(BlockedTearDown, TimesOut, Timeout(1s)) {}

// Rank 1 aborts in the phase that the variable names.
void AbortIn(const std::string& phase) {
  const char* const chosen = std::getenv("ABORT_IN");
  if (chosen != nullptr && chosen == phase && ranktest::InRank() && Rank() == 1)
    std::abort();  // <abort>
}

class PhaseEnvironment : public testing::Environment {
  void SetUp() override { AbortIn("an Environment's SetUp()"); }
  void TearDown() override { AbortIn("an Environment's TearDown()"); }
};
[[maybe_unused]] const auto* const kEnvironment =
    testing::AddGlobalTestEnvironment(new PhaseEnvironment);

class Phases : public testing::Test {
 protected:
  static void SetUpTestSuite() { AbortIn("SetUpTestSuite()"); }
  static void TearDownTestSuite() { AbortIn("TearDownTestSuite()"); }
  Phases() { AbortIn("the fixture's constructor"); }
  ~Phases() override { AbortIn("the fixture's destructor"); }
  void SetUp() override { AbortIn("SetUp()"); }
  void TearDown() override { AbortIn("TearDown()"); }
};
DIST_TEST_F(Phases, Abort) { AbortIn("the test body"); }

class SuiteFails : public testing::Test {
 protected:
  static void SetUpTestSuite() { ADD_FAILURE() << "no suite today"; }
};
DIST_TEST_F(SuiteFails, Everywhere) {}

class SuiteFailsOnRank : public testing::Test {
 protected:
  static void SetUpTestSuite() { EXPECT_FALSE(ranktest::InRank() && Rank() == 1); }
};
DIST_TEST_F(SuiteFailsOnRank, One) {}

DIST_TEST(Dying, FastStyle) {
  EXPECT_DEATH((std::fputs("last words", stderr), std::abort()), "last words");
  EXPECT_EXIT(std::exit(3), testing::ExitedWithCode(3), "");
}

DIST_TEST(Dying, FastStyleSurvives) { EXPECT_DEATH(static_cast<void>(0), ""); }

DIST_TEST(Dying, ThreadsafeStyle) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(std::abort(), [](int) { return true; }, "");
}

TEST(Dying, PlainThreadsafeStyle) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(std::exit(0), testing::ExitedWithCode(0), "");
}

struct Mock {
  MOCK_METHOD(void, Call, ());
};
DIST_TEST(Mocks, Unmet) {
  Mock mock;
  EXPECT_CALL(mock, Call()).Times(Rank());
}
DIST_TEST(Mocks, Leaked) {
  static Mock* const mock = new Mock;
  if (Rank() == 1) {
    EXPECT_CALL(*mock, Call());
  }
}

Mock& GlobalMock() {
  static Mock mock;
  return mock;
}
// A static gMock is destroyed before the program's globals, and so cannot have such a mock.
#ifdef GTEST_LINKED_AS_SHARED_LIBRARY
[[maybe_unused]] const Mock& made_before_main = GlobalMock();
#endif
DIST_TEST(Mocks, Global) { EXPECT_CALL(GlobalMock(), Call()).Times(Rank()); }
DIST_TEST(Mocks, MayLeak) {
  static Mock* const mock = new Mock;
  EXPECT_CALL(*mock, Call());
  testing::Mock::AllowLeak(mock);
  mock->Call();
}

}  // namespace
