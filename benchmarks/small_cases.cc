// The cases that speed.cc times.

#include <fstream>

#include <ranktest/ranktest.h>
#include <ranktest/torch.h>

namespace {

void ReduceOnes() {
  std::vector<at::Tensor> values{at::ones({8})};
  ranktest::Group()->allreduce(values)->wait();
  EXPECT_EQ(values[0].const_data_ptr<float>()[0], ranktest::WorldSize());
}

class Small : public testing::TestWithParam<int> {};

DIST_TEST_P(Small, Allreduce, WorldSizes(4)) { ReduceOnes(); }

INSTANTIATE_TEST_SUITE_P(Hundred, Small, testing::Range(0, 100));

DIST_TEST(Long, Allreduces, WorldSizes(4)) {
  for (int i = 0; i < 2000; ++i) ReduceOnes();
}

DIST_TEST(Sized, Allreduce) {
  ReduceOnes();
  if (ranktest::Rank() != 0) return;
  std::ifstream memory("/proc/self/smaps_rollup");
  std::string word;
  while (memory >> word && word != "Private_Dirty:") {
  }
  memory >> word;
  RecordProperty("private_kib", word);
}

}  // namespace
