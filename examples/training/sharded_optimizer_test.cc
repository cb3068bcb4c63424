// Each rank keeps the optimizer's state for its own shard of the weights, and so needs less memory.
#include <vector>

#include <ranktest/gpu.h>
#include <ranktest/torch.h>

namespace {

// Adam, without its correction of bias.
struct Moments {
  explicit Moments(const at::Tensor& weights)
      : first(at::zeros_like(weights)), second(at::zeros_like(weights)) {}

  void Update(const at::Tensor& weights, const at::Tensor& gradient) const {
    first.lerp_(gradient, 0.1);
    second.mul_(0.99).addcmul_(gradient, gradient, 0.01);
    weights.addcdiv_(first, second.sqrt().add_(1e-3), -0.01);
  }

  at::Tensor first;
  at::Tensor second;
};

class ShardedOptimizer {
 public:
  ShardedOptimizer(const at::Tensor& weights, c10::intrusive_ptr<c10d::ProcessGroup> group)
      : group_(std::move(group)),
        shards_{weights.chunk(group_->getSize())},
        own_{shards_[0][group_->getRank()]},
        moments_(own_[0]) {}

  void Step(const at::Tensor& gradient) {
    std::vector<std::vector<at::Tensor>> parts{gradient.chunk(group_->getSize())};
    std::vector<at::Tensor> average{at::empty_like(own_[0])};
    group_->reduce_scatter(average, parts, {.reduceOp = c10d::ReduceOp::AVG})->wait();
    moments_.Update(own_[0], average[0]);
    group_->allgather(shards_, own_)->wait();
  }

 private:
  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  std::vector<std::vector<at::Tensor>> shards_;
  std::vector<at::Tensor> own_;
  Moments moments_;
};

DIST_TEST(ShardedOptimizer, MatchesOneProcessInLessMemory, WorldSizes(4), Backends("nccl")) {
  constexpr std::int64_t kWeights = 4096;
  at::manual_seed(7);  // Each rank pulls the same weights towards a target of its own.
  const at::Tensor targets = at::randn({ranktest::WorldSize(), kWeights});
  const at::Tensor alone = at::randn({kWeights});
  const at::Tensor weights = alone.cuda();

  ShardedOptimizer optimizer(weights, ranktest::Group());
  const at::Tensor gradient = at::empty_like(weights);
  const Moments moments(alone);
  for (int step = 0; step < 5; ++step) {
    optimizer.Step(gradient.copy_(targets[ranktest::Rank()]).neg_().add_(weights));
    moments.Update(alone, alone - targets.mean(0));
  }

  // The weights, the gradient and libtorch's flat copy of a list whole, and a quarter of two
  // moments and of a temporary. With whole moments it would be over five times the weights.
  EXPECT_LE(ranktest::PeakGpuMemory(), 15 * kWeights * sizeof(float) / 4);
  EXPECT_THAT(weights.cpu(), ranktest::TensorNear(alone));
}

}  // namespace
