// The average of the ranks' numbers, by allreduce.
#include <vector>

#include <ranktest/torch.h>

namespace {

DIST_TEST(Allreduce, AveragesRanks, WorldSizes(2, 4), Timeout(30s)) {
  const int n = ranktest::WorldSize();
  std::vector<at::Tensor> values{at::full({8}, 1.0 * ranktest::Rank(), ranktest::Device())};

  ranktest::Group()->allreduce(values)->wait();

  EXPECT_THAT((values[0] / n).cpu(), ranktest::TensorNear(at::full({8}, (n - 1) / 2.0)));
}

}  // namespace
