// Data-parallel training reaches the weights that one process does: with overlap on a side stream,
// and with c10d::Reducer.
#include <vector>

#include <ranktest/torch.h>
#include <torch/csrc/distributed/c10d/comm.hpp>
#include <torch/csrc/distributed/c10d/reducer.hpp>
#include <torch/version.h>

#include "overlapped_ddp.h"

namespace {

using Tensors = std::vector<at::Tensor>;

at::Tensor Loss(const Tensors& weights, const at::Tensor& batch) {
  return (batch.matmul(weights[0]).tanh().matmul(weights[1]) - batch.sum(1, true)).square().mean();
}

void Step(const Tensors& weights) {
  const at::NoGradGuard no_grad;
  for (const at::Tensor& weight : weights) {
    weight.sub_(weight.grad(), 0.05);
    weight.grad().zero_();
  }
}

DIST_TEST(Ddp, OverlapsAndTrainsLikeOneProcess, WorldSizes(2, 4), Backends("nccl")) {
  const Tensors weights{at::randn({6, 5}, at::kCUDA).requires_grad_(),
                        at::randn({5, 1}, at::kCUDA).requires_grad_()};
  OverlappedDdp ddp(weights, ranktest::Group());
  const Tensors alone{weights[0].detach().clone().requires_grad_(),
                      weights[1].detach().clone().requires_grad_()};

  at::manual_seed(7);  // The same batches on every rank.
  for (int step = 0; step < 5; ++step) {
    const at::Tensor batch = at::randn({8, 6}).pin_memory().to(at::kCUDA, /*non_blocking=*/true);
    ddp.Backward(Loss(weights, batch.tensor_split(ranktest::WorldSize())[ranktest::Rank()]));
    Step(weights);

    Loss(alone, batch).backward();
    Step(alone);
  }

  EXPECT_THAT(weights[0], ranktest::TensorNear(alone[0]));
  EXPECT_THAT(weights[1], ranktest::TensorNear(alone[1]));
}

c10d::Reducer MakeReducer(const Tensors& weights) {
  constexpr std::int64_t kBucketBytes = 1 << 20;
  const std::vector<std::vector<std::size_t>> one_bucket{{0, 1}};
#if TORCH_VERSION_MINOR >= 11  // It takes a list of sizes too.
  return c10d::Reducer(weights, one_bucket, ranktest::Group(), {}, kBucketBytes, false, false, {},
                       kBucketBytes, false, false, {});
#else
  return c10d::Reducer(weights, one_bucket, ranktest::Group(), {}, kBucketBytes, false, false, {},
                       kBucketBytes, false, false);
#endif
}

DIST_TEST(Ddp, TrainsLikeOneProcess, WorldSizes(2, 4)) {
  // Ranks have different seeds, so they must first agree on the weights and the data.
  const Tensors weights{at::randn({6, 5}, ranktest::Device()),
                        at::randn({5, 1}, ranktest::Device())};
  const at::Tensor data = at::randn({8, 6}, ranktest::Device());
  c10d::broadcast_coalesced(ranktest::Group(), {weights[0], weights[1], data}, 1 << 20);
  const Tensors alone{weights[0].clone().requires_grad_(), weights[1].clone().requires_grad_()};
  for (const at::Tensor& weight : weights) weight.requires_grad_();

  c10d::Reducer reducer = MakeReducer(weights);
  const at::Tensor shard = data.tensor_split(ranktest::WorldSize())[ranktest::Rank()];
  const std::size_t calls_before = ranktest::Calls().size();
  for (int step = 0; step < 5; ++step) {
    reducer.prepare_for_forward();
    const at::Tensor loss = Loss(weights, shard);
    reducer.prepare_for_backward({loss});
    loss.backward();
    Step(weights);

    Loss(alone, data).backward();
    Step(alone);
  }

  EXPECT_SAME_ON_ALL_RANKS(weights);
  EXPECT_THAT(weights[0], ranktest::TensorNear(alone[0]));
  EXPECT_THAT(weights[1], ranktest::TensorNear(alone[1]));
  EXPECT_EQ(ranktest::Calls().size() - calls_before, 5) << "one allreduce per step";
}

}  // namespace
