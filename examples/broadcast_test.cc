// A parameterised fixture, with options of its own.
#include <chrono>
#include <vector>

#include <ranktest/torch.h>

namespace {

class Broadcast : public testing::TestWithParam<at::ScalarType> {
 protected:
  static ranktest::Options DistOptions() {
    return {ranktest::WorldSizes(3), ranktest::Timeout(std::chrono::seconds(30))};
  }

  // The fixture is built on each rank, where the group exists already.
  std::vector<at::Tensor> values_{
      at::full({4}, ranktest::Rank(), GetParam()).to(ranktest::Device())};
};

DIST_TEST_P(Broadcast, ReachesEveryRank) {
  ranktest::Group()->broadcast(values_, {.rootRank = 2})->wait();
  EXPECT_THAT(values_[0].cpu(), ranktest::TensorEq(at::full({4}, 2, GetParam())));
}

INSTANTIATE_TEST_SUITE_P(Dtypes, Broadcast, testing::Values(at::kFloat, at::kLong),
                         testing::PrintToStringParamName());

}  // namespace
