// A test to try --ranktest_debug on. It is built without optimisation.

#include <ranktest/ranktest.h>
#include <ranktest/torch.h>

namespace {

DIST_TEST(Gradients, AreSummed, WorldSizes(2)) {
  const int offset = 10 * ranktest::Rank();
  const at::Tensor gradient = at::arange(3.0, ranktest::Device()) + offset;
  std::vector<at::Tensor> bucket{gradient};
  ranktest::Group()->allreduce(bucket)->wait();
  EXPECT_EQ(gradient[0].item<float>(), 10);
}

}  // namespace
