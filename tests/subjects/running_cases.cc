// Cases for jobs, reuse, retries, last_failed and the warm process. They leave marks for each
// other, and for the test that runs them, in the folder $MARKS.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include <ranktest/ranktest.h>

#include "tests/subjects/mishaps.h"

namespace {

namespace fs = std::filesystem;
using ranktest::Barrier;
using ranktest::Rank;

std::string Variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

fs::path Mark(const std::string& name) { return fs::path(Variable("MARKS")) / name; }

void Leave(const std::string& name) { std::ofstream(Mark(name), std::ios::app) << "x"; }

void Await(const std::string& name) {
  while (!fs::exists(Mark(name))) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void RecordProcess() {
  if (Rank() != 0) return;
  testing::Test::RecordProperty("pid", getpid());
}

// ---- jobs ----

DIST_TEST(SideBySide, WaitsForTheNext) {
  Await("second");
  FAIL() << "the first's failure";
}

DIST_TEST(SideBySide, FailsAtOnce) {
  ADD_FAILURE() << "the second's failure";
  Leave("second");
}

DIST_TEST(SideBySide, NeverEnds) { SleepForEver(); }

// Each finds out how many cases run beside it.
class Crowd : public testing::TestWithParam<int> {
 protected:
  static std::ptrdiff_t Present() { return std::distance(fs::directory_iterator(Mark("")), {}); }

  void SetUp() override { Leave(std::to_string(getpid())); }
  void TearDown() override {
    RecordProperty("present", static_cast<int>(Present()));
    fs::remove(Mark(std::to_string(getpid())));
  }

  static void Linger() { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }
};

DIST_TEST_P(Crowd, Before, WorldSizes(1)) { Linger(); }
DIST_TEST_P(Crowd, Alone, WorldSizes(1), Exclusive()) { Linger(); }
DIST_TEST_P(Crowd, After, WorldSizes(1)) { Linger(); }
INSTANTIATE_TEST_SUITE_P(, Crowd, testing::Range(0, 3));

class AfterHook : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    if (!ranktest::InRank()) Leave("hook");
  }
};

DIST_TEST(Ordered, CountsRuns) { Leave("runs"); }
TEST(Ordered, Plain) { Leave("plain"); }
DIST_TEST(Ordered, FollowsThePlainTest) { EXPECT_TRUE(fs::exists(Mark("plain"))); }
DIST_TEST_F(AfterHook, FollowsIt) { EXPECT_TRUE(fs::exists(Mark("hook"))); }

// ---- reuse ----

DIST_TEST(Kept, Litters) {
  RecordProcess();
  setenv("LITTER", "1", 1);
  fs::current_path("/");
  std::ofstream(ranktest::SharedDir() / "litter") << "x";
  std::puts("printed by the case before");
  Barrier();
}

DIST_TEST(Kept, OtherSize, WorldSizes(3)) { RecordProcess(); }

DIST_TEST(Kept, FindsAllReset) {
  RecordProcess();
  EXPECT_EQ(Variable("LITTER"), "");
  EXPECT_NE(fs::current_path(), "/");
  EXPECT_TRUE(fs::is_empty(ranktest::SharedDir()));
  Barrier();
}

DIST_TEST(Kept, Alone, Exclusive()) { RecordProcess(); }

DIST_TEST(Kept, Fails) {
  RecordProcess();
  EXPECT_EQ(Rank(), 0);
}

DIST_TEST(Kept, LeavesAChild) {
  RecordProcess();
  if (fork() == 0) SleepForEver();
}

DIST_TEST(Kept, Last) { RecordProcess(); }

// Suites with a plain test run first, in the order of those.
TEST(Idle, DISABLED_OrdersTheSuites) {}

// A thread goes wrong once its rank is idle, in the way that $WHILE_IDLE names.
DIST_TEST(Idle, LeavesAThread) {
  if (Rank() != 1) return;
  std::thread([way = Variable("WHILE_IDLE"), marks = Mark("")] {
    while (!fs::exists(marks / "idle")) std::this_thread::yield();
    std::ofstream(marks / "thread.new") << syscall(SYS_gettid);
    fs::rename(marks / "thread.new", marks / "thread");
    if (way == "abort") std::abort();
    if (way == "exit") _exit(0);
    ADD_FAILURE() << "too late";
  }).detach();
}

// Its suite comes next, and this runs before its case has been handed to any ranks.
class IdleThen : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    if (ranktest::InRank()) return;
    Leave("idle");
    Await("thread");
    std::string thread;
    std::ifstream(Mark("thread")) >> thread;
    // Until it has ended, or the crash handler has halted it. With -1 and a stack, it only waits
    // for a page.
    for (std::string call; !call.starts_with(std::to_string(SYS_pause) + " ");) {
      if (!std::getline(std::ifstream("/proc/" + thread + "/syscall"), call) ||
          call == "-1 0x0 0x0")
        break;
    }
  }
};
TEST_F(IdleThen, Plain) {}
DIST_TEST_F(IdleThen, Innocent) { Leave("innocent"); }

DIST_TEST(Sizes, Many, WorldSizes(1, 2, 3, 4, 5, 6, 7, 8)) {
  RecordProcess();
  Barrier();
}

DIST_TEST(SizesAgain, Two, WorldSizes(8, 1)) { RecordProcess(); }

// So many sizes that the first ranks are dismissed. They then stay until the case that runs ahead
// of the failure has been stopped.
void OutliveTheCaseAhead() {
  Leave("leaving");
  Await("ahead");
  flock(open(Mark("lock").c_str(), O_RDONLY), LOCK_SH);
}

DIST_TEST(Dismissed, Pass, WorldSizes(1, 2, 3, 4, 5, 6, 7, 8)) { std::atexit(OutliveTheCaseAhead); }

// With other options, so that these two get none of those ranks.
DIST_TEST(Dismissed, Fail, WorldSizes(1), NoGroup()) {
  Await("leaving");
  Await("ahead");
  FAIL();
}

DIST_TEST(Dismissed, Ahead, WorldSizes(1), NoGroup()) {
  flock(open(Mark("lock").c_str(), O_RDONLY | O_CREAT, 0600), LOCK_EX);
  Leave("ahead");
  SleepForEver();
}

// ---- retries and last_failed ----

DIST_TEST(Retried, FailsOnce) {
  const bool first = !fs::exists(Mark("tried"));
  Barrier();
  Leave("tried");
  EXPECT_FALSE(first && Rank() == 1) << "only the first time";
}

DIST_TEST(Retried, FailsAlways, WorldSizes(1)) {
  Leave("attempts");
  FAIL();
}

DIST_TEST(Mending, Sound) {}
DIST_TEST(Mending, Broken) { EXPECT_NE(Variable("MENDED"), ""); }
TEST(Mending, PlainBroken) { EXPECT_NE(Variable("MENDED"), ""); }

// ---- A run that is held up ----

DIST_TEST(Held, Waits, Timeout(3s)) {
  std::printf("process %d waits.\n", getpid());
  Await("go");
  // Long enough for the supervisor to look at its clock.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

DIST_TEST(Held, Loud, Timeout(3s)) {
  for (int line = 0; line < 1000; ++line) std::printf("%02000d\n", line);
}

// ---- ctest ----

// The supervisor's, since ranks inherit it.
const pid_t kSupervisorsParent = getppid();

void ShowOrigin() {
  std::string parent;
  std::ifstream("/proc/" + std::to_string(kSupervisorsParent) + "/comm") >> parent;
  std::printf("%s %d in %s with %s\n", parent == "ctest" ? "cold" : "warm", kSupervisorsParent,
              fs::current_path().filename().c_str(), Variable("RANKTEST_OWN_VALUE").c_str());
}

class Warm : public testing::TestWithParam<int> {};
DIST_TEST_P(Warm, Shows, WorldSizes(1)) { ShowOrigin(); }
INSTANTIATE_TEST_SUITE_P(, Warm, testing::Range(0, 3));

DIST_TEST(Warmed, Waits, WorldSizes(1)) {
  ShowOrigin();
  Await("go");
}

DIST_TEST(Workflow, Commands) {
  std::puts("##[error]from output");
  EXPECT_EQ(Rank(), 0) << "100%\n  ::set-output name=x::y";  // <workflow>
}

}  // namespace
