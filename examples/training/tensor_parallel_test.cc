// Two linear layers split over the ranks: the first by columns, the second by rows.
#include <vector>

#include <ranktest/torch.h>

namespace {

DIST_TEST(TensorParallel, LinearLayersMatchOneProcess, WorldSizes(2, 4)) {
  at::manual_seed(7);  // The same whole model on every rank.
  const at::Tensor input = at::randn({3, 6}).to(ranktest::Device());
  const at::Tensor first = at::randn({6, 8}).to(ranktest::Device());
  const at::Tensor second = at::randn({8, 5}).to(ranktest::Device());
  const auto mine = [](const at::Tensor& whole, int dim) {
    return whole.chunk(ranktest::WorldSize(), dim)[ranktest::Rank()];
  };

  std::vector<at::Tensor> output{input.matmul(mine(first, 1)).relu().matmul(mine(second, 0))};
  ranktest::Group()->allreduce(output)->wait();

  EXPECT_THAT(output[0], ranktest::TensorNear(input.matmul(first).relu().matmul(second)));
}

}  // namespace
