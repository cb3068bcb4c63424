#include "harness/runner/supervisor/turn_giver.h"

#include <gmock/gmock.h>

#include "harness/support/base/limits.h"

namespace ranktest::internal::turns {
namespace {

using testing::ElementsAre;

class TurnGiverTest : public testing::Test {
 protected:
  static CaseSpec RankOneAhead() {
    CaseSpec spec;
    spec.world_size = 2;
    spec.schedule = {Schedule::Kind::kAhead, 1};
    return spec;
  }
  void Hear(int rank, const Event& event) {
    giver.OnEvent(rank, event);
    giver.Advance(calls, now);
  }
  void StartBoth() {
    for (const int rank : {0, 1}) Hear(rank, AtPoint{});
    Hear(1, Quiet{});
    EXPECT_THAT(turns, ElementsAre());
    Hear(0, Quiet{});
  }

  std::vector<int> turns;
  TurnGiver::Clock::time_point now;
  CallChecker calls{2, Rules::kGloo};
  TurnGiver giver{RankOneAhead(), [this](int rank, const Command& command) {
                    if (std::holds_alternative<Turn>(command)) turns.push_back(rank);
                  }};
};

TEST_F(TurnGiverTest, ChoosesOnlyOnceAllAreQuiet) {
  StartBoth();
  Hear(1, AtPoint{.kind = PointKind::kStore});
  EXPECT_THAT(turns, ElementsAre(1));
  Hear(1, Quiet{});
  EXPECT_THAT(turns, ElementsAre(1, 1));
}

TEST_F(TurnGiverTest, APollOrALongSleepLetsTheOthersGoOn) {
  StartBoth();
  Hear(1, AtPoint{.kind = PointKind::kStore});
  Hear(1, Quiet{{}, false, kTurnPatience});
  Hear(0, AtPoint{.kind = PointKind::kPoll});
  Hear(0, Quiet{});
  EXPECT_THAT(turns, ElementsAre(1, 0, 1));
}

TEST_F(TurnGiverTest, WaitsForACallThatIsAboutToCompleteButNotForEver) {
  StartBoth();
  Hear(1, Quiet{{1}});
  EXPECT_THAT(turns, ElementsAre(1));
  now = giver.wake_time();
  giver.Advance(calls, now);
  Hear(1, Quiet{{1}});
  EXPECT_THAT(turns, ElementsAre(1, 0));
}

}  // namespace
}  // namespace ranktest::internal::turns
