#include "trainer.h"

#include <fstream>

#include <gmock/gmock.h>
#include <ranktest/ranktest.h>

namespace {

ncclComm_t JoinAllRanks() {
  const auto file = ranktest::SharedDir() / "id";
  ncclUniqueId id{};
  EXPECT_EQ(ncclGetUniqueId(&id), ncclSuccess);
  if (ranktest::Rank() == 0) std::ofstream(file).write(id.internal, sizeof id);
  ranktest::Barrier();
  std::ifstream(file).read(id.internal, sizeof id);
  ncclComm_t comm = nullptr;
  EXPECT_EQ(cudaSetDevice(ranktest::LocalRank()), cudaSuccess);
  EXPECT_EQ(ncclCommInitRank(&comm, ranktest::WorldSize(), id, ranktest::Rank()), ncclSuccess);
  return comm;
}

DIST_TEST(Trainer, LearnsAsOneGpuDoes, WorldSizes(2, 4), NoGroup()) {
  const Trained together = Train(JoinAllRanks(), 20);
  ncclComm_t own = nullptr;
  const int gpu = ranktest::LocalRank();
  ASSERT_EQ(ncclCommInitAll(&own, 1, &gpu), ncclSuccess);
  const Trained alone = Train(own, 20);
  EXPECT_LT(alone.losses.back(), alone.losses.front() / 2);
  EXPECT_THAT(together.losses, testing::Pointwise(testing::FloatNear(1e-4F), alone.losses));
  EXPECT_THAT(together.weights, testing::Pointwise(testing::FloatNear(1e-5F), alone.weights));
}

DIST_TEST(Trainer, MustWaitForItsSums, WorldSizes(2), NoGroup(),
          ExpectFailure("^Race: .*ncclAllReduce.*Descend")) {
  Train(JoinAllRanks(), 1, false);
}

}  // namespace
