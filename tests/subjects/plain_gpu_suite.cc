// A suite that knows nothing of ranktest, and that ranktest_distribute() gives three GPUs a rank.

#include <cuda_runtime.h>

#include <gtest/gtest.h>

namespace {

TEST(Plain, CountsItsGpus) {
  int count = 0;
  ASSERT_EQ(cudaGetDeviceCount(&count), cudaSuccess);
  RecordProperty("gpus", count);
}

}  // namespace
