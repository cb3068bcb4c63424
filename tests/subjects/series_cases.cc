// Cases of several runs: schedules, sweeps and stages.

#include <unistd.h>

#include <fstream>
#include <thread>

#include <ranktest/ranktest.h>

namespace series {
namespace {

using namespace std::chrono_literals;
using ranktest::Barrier;
using ranktest::Rank;
using ranktest::SharedDir;
using ranktest::Stage;

// How many calls rank 1 has begun, as the survivor finds it.
int BeginCalls(int count) {
  for (int call = 1; call <= count; ++call) {
    if (Rank() == 1) std::ofstream(SharedDir() / ("call" + std::to_string(call))) << call;
    Barrier();
  }
  return static_cast<int>(std::distance(std::filesystem::directory_iterator(SharedDir()), {}));
}

DIST_TEST(Swept, Recovers, KillRank(1, AtEachCall())) {
  BeginCalls(3);
  // So the run in which the fault never fires would fail.
  EXPECT_EQ(Rank(), 0);
}

DIST_TEST(Swept, FailsAtTwoCalls, FreezeRank(1, AtEachCall())) { EXPECT_EQ(BeginCalls(5) % 2, 1); }
DIST_TEST(Swept, HasNoCall, DelayRank(1, AtEachCall(), 1ms)) { Rank(); }
DIST_TEST(Swept, IsTooLong, KillRank(1, AtEachCall())) { BeginCalls(201); }

DIST_TEST(Staged, SharesItsFolder, Stages(3, 1, 2), KillRank(2, AtCall(2))) {
  EXPECT_EQ(ranktest::WorldSize(), (std::array{3, 1, 2}.at(Stage())));
  std::ofstream(SharedDir() / std::to_string(getpid())) << Stage();
  Barrier();
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(SharedDir()), {}),
            (std::array{3, 4, 6}.at(Stage())));
  Barrier();
}

DIST_TEST(Staged, FailsInTheMiddle, Stages(2, 1, 2)) { EXPECT_EQ(Stage(), 0); }
DIST_TEST(Staged, ExpectsIt, Stages(2, 1), ExpectFailure("restored")) {
  EXPECT_EQ(Stage(), 0) << "restored";
}

DIST_TEST(Explored, Races, Explore(4)) {
  if (Rank() == 0) std::ofstream(SharedDir() / "file") << 1;
  EXPECT_TRUE(std::filesystem::exists(SharedDir() / "file"));
}

DIST_TEST(Explored, StillTimesOut, Explore(2), Timeout(500ms)) {
  while (true) Barrier();
}

}  // namespace
}  // namespace series
