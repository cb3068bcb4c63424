// Cases that show how ranks get along with GoogleTest, their machine and their own children.

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <unordered_map>

#include <ranktest/ranktest.h>

#include "tests/subjects/mishaps.h"

// The test that runs these cases preloads them.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::weak]] int MPI_Init(int* argc, char*** argv);
extern "C" [[gnu::weak]] int MPI_Finalize();
// NOLINTEND(readability-identifier-naming)

namespace {

using ranktest::Barrier;
using ranktest::Rank;

// Each prints a line per rank, so that runs can be counted from outside.
void Announce() {
  std::printf("ran %s on %d\n", testing::UnitTest::GetInstance()->current_test_info()->name(),
              Rank());
}

TEST(Names, Plain) { EXPECT_FALSE(ranktest::InRank()); }
DIST_TEST(Names, Default) { Announce(); }
DIST_TEST(Names, Sized, WorldSizes(1, 3)) { Announce(); }
DIST_TEST(Names, DISABLED_Off) { FAIL(); }

class Values : public testing::TestWithParam<int> {};
DIST_TEST_P(Values, Each, WorldSizes(2, 3)) { Announce(); }
INSTANTIATE_TEST_SUITE_P(Small, Values, testing::Values(5, 6));

template <typename T>
class Typed : public testing::Test {};
using Types = testing::Types<int, float>;
TYPED_TEST_SUITE(Typed, Types);
DIST_TYPED_TEST(Typed, Each) { Announce(); }

// A filter cannot spell the first, the third and the fourth.
struct AlikeNames {
  template <typename T>
  static std::string GetName(int index) {
    return std::array{"a-b", "a_b", "c:d", "c*e", "c&e"}.at(static_cast<std::size_t>(index));
  }
};
template <typename T>
class Alike : public testing::Test {};
using FiveTypes = testing::Types<int, float, char, double, bool>;
TYPED_TEST_SUITE(Alike, FiveTypes, AlikeNames);
DIST_TYPED_TEST(Alike, Each) { Announce(); }

class Unstable : public testing::TestWithParam<int> {};
DIST_TEST_P(Unstable, Parameter) { EXPECT_SAME_ON_ALL_RANKS(GetParam()); }
INSTANTIATE_TEST_SUITE_P(Pid, Unstable, testing::Values(getpid()));

// With no printer. They are in another order where they are listed, or in a spawned rank.
struct Numbered {
  int number;
};
std::vector<Numbered> InUnsteadyOrder() {
  const bool lists = testing::internal::GetArgvs().back().starts_with("--ranktest_ctest_manifest");
  const bool swapped =
      std::getenv("UNSTEADY") != nullptr && (lists || std::getenv("RANK") != nullptr);
  return {{swapped ? 2 : 1}, {swapped ? 1 : 2}, {3}};
}
class Order : public testing::TestWithParam<Numbered> {};
DIST_TEST_P(Order, OnRanks) {}
TEST_P(Order, Plain) {}
INSTANTIATE_TEST_SUITE_P(Unsteady, Order, testing::ValuesIn(InUnsteadyOrder()));

class Nameless : public testing::Test {
 protected:
  static void SetUpTestSuite() { static_cast<void>(Rank()); }
};
DIST_TEST_F(Nameless, AsksForRankInSupervisor) {}

DIST_TEST(Layout, Nodes, Nodes(2)) {
  EXPECT_EQ(ranktest::NodeRank(), Rank() / (ranktest::WorldSize() / 2));
}
DIST_TEST(Layout, NcclOnly, Backends("nccl")) { FAIL(); }

DIST_TEST(Reporting, PropertiesAndTraces) {
  RecordProperty("common", "same");
  RecordProperty("own", Rank());
  SCOPED_TRACE("inside a trace");
  EXPECT_EQ(Rank(), 0);
}

DIST_TEST(Reporting, AnyBytes, WorldSizes(4)) {
  std::printf("\x1b[31mred\x1b[0m <b>&]]> \xff\xfe \xc3\xa9\n");
  for (int byte = 0; byte < 256; ++byte) std::putchar(byte);
  RecordProperty("odd", "\xff\x01<");
  ADD_FAILURE() << "\xed\xa0\x80\x02";
}

DIST_TEST(Reporting, ShowsEnvironment) {
  for (const char* name :
       {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "MASTER_ADDR", "RANK"}) {
    const char* const value = std::getenv(name);
    std::printf("%s=%s\n", name, value != nullptr ? value : "(unset)");
  }
}

DIST_TEST(Flood, Gigabyte) {
  if (Rank() == 0) return;
  std::puts("the very start");
  const std::string block = std::string((1 << 20) - 1, 'x') + "\n";
  for (int i = 0; i < 1024; ++i) std::fwrite(block.data(), 1, block.size(), stdout);
  std::puts("the very end");
  ADD_FAILURE();
}

DIST_TEST(Flood, MillionFailures, Timeout(5min)) {
  for (int i = 0; Rank() == 1 && i < 1'000'000; ++i) ADD_FAILURE() << "number " << i << ".";
}

// Rank 1 begins when rank 0 has sent all.
DIST_TEST(Flood, ValuesAhead, Timeout(5min)) {
  if (Rank() == 1) Barrier();
  for (int i = 0; i < 250'000; ++i) EXPECT_SAME_ON_ALL_RANKS(i);
  for (int i = 0; i < 200; ++i) EXPECT_SAME_ON_ALL_RANKS(std::string(1 << 20, 'x'));
  if (Rank() == 0) Barrier();
}

DIST_TEST(Flood, HugeMessage) { ADD_FAILURE() << "front" << std::string(5 << 20, 'x') << "back"; }

// Plain tests run in the supervisor. The first comes before all distributed cases, the second
// after.
void PrintFootprint(const char* when) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  status >> word;
  std::printf("peak %s: %s KiB\n", when, word.c_str());
}
TEST(Footprint, Before) { PrintFootprint("before"); }
class Last : public testing::TestWithParam<int> {};
TEST_P(Last, After) { PrintFootprint("after"); }
INSTANTIATE_TEST_SUITE_P(Very, Last, testing::Values(0));

void StartDaemon() {
  if (fork() != 0) return;
  setsid();
  if (fork() != 0) _exit(0);
  std::signal(SIGTERM, SIG_IGN);
  SleepForEver();
}

DIST_TEST(Children, SleepOn) {
  StartDaemon();
  std::filesystem::create_directories(ranktest::SharedDir() / "locked" / "inner");
  Barrier();
  std::filesystem::permissions(ranktest::SharedDir() / "locked", std::filesystem::perms::none);
}

// Its child holds copies of the supervisor's descriptors.
TEST(Children, OfAPlainTest) {
  if (fork() != 0) return;
  std::printf("bystander %d.\n", getpid());
  std::fflush(stdout);
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
  SleepForEver();
}

DIST_TEST(Children, WaitForASignal) {
  StartDaemon();
  std::printf("ready under %d\n", getppid());
  SleepForEver();
}

TEST(Earlier, LeavesAMess) {
  std::thread(SleepForEver).detach();
  setenv("MESS", "1", 1);
  std::filesystem::current_path("/");
}
DIST_TEST(Earlier, DoesNotReachRanks) {
  EXPECT_EQ(std::getenv("MESS"), nullptr);
  EXPECT_NE(std::filesystem::current_path(), "/");
}

// As one that reads the output of a helper program. It holds the stream's lock.
void LeaveThreadInFgets() {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  FILE* const stream = fdopen(ends[0], "r");
  std::thread([stream] {
    std::array<char, 8> line{};
    std::ignore = std::fgets(line.data(), line.size(), stream);
  }).detach();
  for (; ftrylockfile(stream) == 0; std::this_thread::yield()) funlockfile(stream);
}

TEST(Reader, InTheSupervisor) { LeaveThreadInFgets(); }
DIST_TEST(Reader, InARank) {
  LeaveThreadInFgets();
  std::fputs("never flushed by the test", fdopen(dup(STDOUT_FILENO), "w"));
}

DIST_TEST(Many, Ranks, WorldSizes(64)) { Barrier(); }

TEST(Plain, ExitsWithZero) { std::exit(0); }
TEST(Plain, ExitsWithSkipStatus) { std::exit(113); }
TEST(Plain, Skips) { GTEST_SKIP(); }

DIST_TEST(Across, VectorsDifferLate, WorldSizes(3)) {
  std::vector<int> values(2000);
  if (Rank() == 2) values[1000] = 7;
  EXPECT_SAME_ON_ALL_RANKS(values) << "a note";  // <vectors>
}
DIST_TEST(Across, LastBitDiffers) { EXPECT_SAME_ON_ALL_RANKS(Rank() == 0 ? 0.3 : 0.1 + 0.2); }
DIST_TEST(Across, NestedDiffers) {
  using Table = std::unordered_map<std::string, std::tuple<int, std::vector<std::string>>>;
  const Table table{{"a", {1, {"x", Rank() == 0 ? "y" : "z"}}}};
  EXPECT_SAME_ON_ALL_RANKS(table);
}
DIST_TEST(Across, OnlySomeReach, WorldSizes(3)) {
  if (Rank() != 1) {
    EXPECT_SAME_ON_ALL_RANKS(1);
  }
}
DIST_TEST(Across, AssertComesFirst) {
  ASSERT_EQ(Rank(), 0);
  EXPECT_SAME_ON_ALL_RANKS(1);
}

DIST_TEST(RealMpi, IsStarted, WorldSizes(1, 2)) {
  if (MPI_Init == nullptr) GTEST_SKIP() << "there is no MPI";
  MPI_Init(nullptr, nullptr);
  MPI_Finalize();
}
DIST_TEST(RealMpi, IsOnlyLinked) {}

}  // namespace
