// Code that uses the emulated GPUs outside ranks. The variable MAIN chooses what main() does.

#include <ATen/ops/ones.h>
#include <ranktest/torch.h>
#include <torch/cuda.h>

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {
namespace {

bool Asked(const std::string& oddity) {
  const char* const chosen = std::getenv("MAIN");
  return chosen != nullptr && chosen == oddity;
}

void Race() {
  int* const data = Ints(1);
  OK(cudaMemsetAsync(data, 1, 4, NewStream()));  // <first>
  OK(cudaMemsetAsync(data, 2, 4, NewStream()));  // <second>
}

// One call for each member, with its count.
void SumOnEach(const std::vector<ncclComm_t>& comms, const std::vector<std::size_t>& counts) {
  std::vector<int*> data;
  OK(ncclGroupStart());
  for (std::size_t gpu = 0; gpu < counts.size(); ++gpu) {
    OK(cudaSetDevice(static_cast<int>(gpu)));
    int* const own = data.emplace_back(Ints(2, 1));
    OK(ncclAllReduce(own, own, counts[gpu], ncclInt, ncclSum, comms[gpu], nullptr));  // <sum>
  }
  OK(ncclGroupEnd());
  EXPECT_THAT(OnHost(data.back()), ElementsAre(comms.size()));
}

// ---- These pass ----

const at::Tensor kStatic = at::ones({4}, at::kCUDA);
int* pinned_in_main = nullptr;

class Good : public testing::Test {
 protected:
  static void SetUpTestSuite() { comms = AllGpus(2); }
  static inline std::vector<ncclComm_t> comms;
  static inline int runs = 0;
};

TEST_F(Good, UsesTheSuitesCommunicators) {
  RecordProperty("gpus", std::to_string(torch::cuda::device_count()));
  EXPECT_FALSE(ranktest::InRank());
  SumOnEach(comms, {1, 1});
  ++runs;
}

TEST_F(Good, SeesWhatAnEarlierTestDid) {
  EXPECT_EQ(runs, 1);
  SumOnEach(comms, {2, 2});
}

class Shared : public testing::TestWithParam<at::Tensor> {
 protected:
  static void SetUpTestSuite() { weights = at::ones({4}, at::kCUDA); }
  static void TearDownTestSuite() { weights.reset(); }
  static inline at::Tensor weights;
};
INSTANTIATE_TEST_SUITE_P(Good, Shared, testing::Values(at::ones({4}, at::kCUDA)));

DIST_TEST_P(Shared, TensorsReachTheRanks, NoGroup()) {
  RecordProperty("gpus", std::to_string(torch::cuda::device_count()));
  EXPECT_EQ((weights + GetParam() + kStatic).sum().item<float>(), 12);
  if (pinned_in_main == nullptr) return;
  *pinned_in_main = Rank();
  ranktest::Barrier();
  EXPECT_EQ(*pinned_in_main, Rank());
}

// ---- These fail, unless they are skipped ----

class Racy : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, Racy, testing::Range(0, static_cast<int>(torch::cuda::device_count())));
TEST_P(Racy, OnEachGpu) {
  OK(cudaSetDevice(GetParam()));
  Race();
}

TEST(RacyHost, ReadsADownloadEarly) {
  int* const pinned = Pinned(1024);
  OK(cudaMemcpyAsync(pinned, Ints(1024), 4096, cudaMemcpyDeviceToHost, NewStream()));
  std::printf("%d\n", *pinned);
}

template <int kGpus>
class Needs : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    if (torch::cuda::device_count() < kGpus) GTEST_SKIP() << "too few GPUs";
  }
};
using NeedsOne = Needs<1>;
DIST_TEST_F(NeedsOne, Races) { Race(); }
using NeedsThree = Needs<3>;
TEST_F(NeedsThree, Plain) { FAIL(); }
DIST_TEST_F(NeedsThree, Races, WorldSizes(2, 3)) { Race(); }

// ---- These end the run ----

TEST(Fatal, Deadlock) { SumOnEach(AllGpus(2), {1}); }
TEST(Fatal, Mismatch) { SumOnEach(AllGpus(2), {1, 2}); }
TEST(Fatal, ReadOfGpuMemory) { std::printf("%d\n", *Ints(1)); }  // <read>

class NeedsThreeForAll : public testing::Environment {
  void SetUp() override {
    if (torch::cuda::device_count() < 3) GTEST_SKIP() << "too few GPUs";
  }
};

}  // namespace
}  // namespace cuda_tests

int main(int argc, char** argv) {
  using cuda_tests::Asked;
  if (!torch::cuda::is_available()) return 0;
  testing::InitGoogleTest(&argc, argv);
  if (Asked("environment")) testing::AddGlobalTestEnvironment(new cuda_tests::NeedsThreeForAll);
  if (Asked("pinned")) cuda_tests::pinned_in_main = cuda_tests::Pinned(1);
  const int status = RUN_ALL_TESTS();
  if (Asked("late race")) cuda_tests::Race();
  return status;
}
