// Fails on purpose, to show a report: the last rank has one batch fewer than the others.
#include <vector>

#include <ranktest/torch.h>

namespace {

DIST_TEST(Training, UnevenBatches, WorldSizes(4)) {
  const int batches = ranktest::Rank() == 3 ? 2 : 3;
  for (int batch = 0; batch < batches; ++batch) {
    std::vector<at::Tensor> gradients{at::ones({1024}, ranktest::Device())};
    ranktest::Group()->allreduce(gradients)->wait();
  }
}

}  // namespace
