// Classic bugs of distributed code, each beside its mended twin. See one with
//
//   gallery --gtest_filter=Bug.ReduceOp
#include <vector>

#include <ranktest/torch.h>

namespace {

using ranktest::Device;
using ranktest::Group;
using ranktest::Rank;
using Tensors = std::vector<at::Tensor>;

// ---- Ranks disagree about the op. Gloo alone would give wrong numbers and no error.

void Reduce(c10d::ReduceOp::RedOpType op) {
  Tensors loss{at::ones({1}, Device())};
  Group()->allreduce(loss, {.reduceOp = op})->wait();
}

DIST_TEST(Bug, ReduceOp, WorldSizes(4)) {
  Reduce(Rank() == 2 ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM);
}
DIST_TEST(Mended, ReduceOp, WorldSizes(4)) { Reduce(c10d::ReduceOp::SUM); }

// ---- A collective inside `if (rank == 0)`.

DIST_TEST(Bug, OnlyRankZeroLogs, WorldSizes(3)) {
  Tensors loss{at::ones({1}, Device())};
  if (Rank() == 0) Group()->reduce(loss)->wait();
  Group()->barrier()->wait();
}

DIST_TEST(Mended, OnlyRankZeroLogs, WorldSizes(3)) {
  Tensors loss{at::ones({1}, Device())};
  Group()->reduce(loss)->wait();
  if (Rank() == 0) {
    EXPECT_EQ(loss[0].item<float>(), 3);
  }
  Group()->barrier()->wait();
}

// ---- Both ranks send first.

DIST_TEST(Bug, BothSendFirst, WorldSizes(2)) {
  Tensors mine{at::ones({4}, Device())};
  Tensors theirs{at::empty({4}, Device())};
  Group()->send(mine, 1 - Rank(), 0)->wait();
  Group()->recv(theirs, 1 - Rank(), 0)->wait();
}

DIST_TEST(Mended, BothSendFirst, WorldSizes(2)) {
  Tensors mine{at::ones({4}, Device())};
  Tensors theirs{at::empty({4}, Device())};
  Group()->startCoalescing(Device().type());
  Group()->send(mine, 1 - Rank(), 0);
  Group()->recv(theirs, 1 - Rank(), 0);
  Group()->endCoalescing(Device().type())->wait();
  EXPECT_THAT(theirs[0], ranktest::TensorEq(mine[0]));
}

// ---- A gradient is scaled while it is on its way.

DIST_TEST(Bug, WrittenInFlight) {
  Tensors gradient{at::ones({4}, Device())};
  const auto work = Group()->allreduce(gradient);
  gradient[0].div_(ranktest::WorldSize());
  work->wait();
}

DIST_TEST(Mended, WrittenInFlight) {
  Tensors gradient{at::ones({4}, Device())};
  Group()->allreduce(gradient)->wait();
  gradient[0].div_(ranktest::WorldSize());
}

// ---- Replicas start from different random weights.

DIST_TEST(Bug, UnsyncedWeights, WorldSizes(2)) {
  const at::Tensor weights = at::randint(100, {2, 3}).to(Device());
  EXPECT_SAME_ON_ALL_RANKS(weights);
}

DIST_TEST(Mended, UnsyncedWeights, WorldSizes(2)) {
  Tensors weights{at::randint(100, {2, 3}).to(Device())};
  Group()->broadcast(weights)->wait();
  EXPECT_SAME_ON_ALL_RANKS(weights[0]);
}

// ---- It works on the laptop, and would not on the GPUs.

DIST_TEST(Bug, BitwiseOr) {
  Tensors overflowed{at::full({1}, Rank(), Device())};
  Group()->allreduce(overflowed, {.reduceOp = c10d::ReduceOp::BOR})->wait();
}

DIST_TEST(Mended, BitwiseOr) {
  Tensors overflowed{at::full({1}, Rank(), Device())};
  Group()->allreduce(overflowed, {.reduceOp = c10d::ReduceOp::MAX})->wait();
}

}  // namespace
