// The work of the plain loop, with ncclAllReduce and no libtorch.

#include "tests/libraries/cuda/support.h"

namespace {

class Cuda : public testing::TestWithParam<int> {
 protected:
  // Forked ranks all have it.
  static inline const ncclUniqueId kId = [] {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    return id;
  }();
};

DIST_TEST_P(Cuda, Allreduce, WorldSizes(4)) {
  ncclComm_t comm = nullptr;
  OK(ncclCommInitRank(&comm, 4, kId, ranktest::Rank()));
  float* const values = cuda_tests::OnGpu(std::vector<float>(8, 1));
  OK(ncclAllReduce(values, values, 8, ncclFloat, ncclSum, comm, nullptr));
  EXPECT_THAT(cuda_tests::OnHost(values), testing::ElementsAre(4));
  OK(ncclCommDestroy(comm));
}

INSTANTIATE_TEST_SUITE_P(Hundred, Cuda, testing::Range(0, 100));

}  // namespace
