// What the survivors of a declared fault see of a real group. These pass.
#include <ranktest/ranktest.h>
#include <ranktest/torch.h>

namespace {

using ranktest::Group;
using ranktest::Rank;

float Sum(c10d::ProcessGroup& group) {
  std::vector<at::Tensor> values{at::ones({64}, ranktest::Device())};
  group.allreduce(values)->wait();
  return values[0][0].item<float>();
}

void Regroup() {
  std::vector<int> survivors;
  for (int rank = 0; rank < ranktest::WorldSize(); ++rank) {
    if (rank != 1) survivors.push_back(rank);
  }
  ranktest::Barrier();
  EXPECT_EQ(Sum(*ranktest::NewGroup(survivors)), survivors.size());
}

DIST_TEST(Recovery, AKilledPeerIsAnError, WorldSizes(2, 3, 8), KillRank(1, AtCall(2))) {
  EXPECT_EQ(Sum(*Group()), ranktest::WorldSize());
  EXPECT_THROW(Sum(*Group()), std::exception);
  Regroup();
}

DIST_TEST(Recovery, AFutureGetsTheError, WorldSizes(4), KillRank(1, AtCall(1))) {
  std::vector<at::Tensor> values{at::ones({64}, ranktest::Device())};
  EXPECT_THROW(Group()->allreduce(values)->getFuture()->waitAndThrow(), std::exception);
  Regroup();
}

DIST_TEST(Recovery, AFrozenPeerIsATimeout, WorldSizes(2, 3), FreezeRank(1, AtCall(1)),
          GroupTimeout(500ms)) {
  EXPECT_THROW(Sum(*Group()), std::exception);
  ranktest::Barrier();
}

DIST_TEST(Recovery, AReceiveFromAFrozenPeerTimesOut, WorldSizes(2), FreezeRank(1, AtCall(1)),
          GroupTimeout(200ms)) {
  std::vector<at::Tensor> values{at::ones({1}, ranktest::Device())};
  EXPECT_THROW((Rank() == 0 ? Group()->recv(values, 1, 0) : Group()->send(values, 0, 0))->wait(),
               std::exception);
}

DIST_TEST(Recovery, ALatePeerIsWaitedFor, WorldSizes(2), DelayRank(1, AtCall(1), 200ms)) {
  EXPECT_EQ(Sum(*Group()), 2);
}

DIST_TEST(Recovery, AnUnhandledErrorFails, WorldSizes(2), KillRank(1, AtCall(1)),
          ExpectFailure("On rank 0:.*exception")) {
  Sum(*Group());
}

}  // namespace
