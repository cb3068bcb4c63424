// One thread drives four GPUs.
#include <array>

#include <ranktest/ranktest.h>

#include "checked.h"

namespace {

DIST_TEST(FourGpus, SumInOneThread, WorldSizes(1), NoGroup(), Gpus(4)) {
  std::array<ncclComm_t, 4> comms{};
  std::array<int*, 4> values{};
  Check(ncclCommInitAll(comms.data(), 4, nullptr));
  for (int gpu = 0; gpu < 4; ++gpu) {
    Check(cudaSetDevice(gpu));
    Check(cudaMalloc(&values[gpu], sizeof(int)));
    Check(cudaMemcpy(values[gpu], &gpu, sizeof(int), cudaMemcpyHostToDevice));
  }

  Check(ncclGroupStart());
  for (int gpu = 0; gpu < 4; ++gpu)
    Check(ncclAllReduce(values[gpu], values[gpu], 1, ncclInt, ncclSum, comms[gpu], nullptr));
  Check(ncclGroupEnd());

  for (int gpu = 0; gpu < 4; ++gpu) {
    int sum = 0;
    Check(cudaSetDevice(gpu));
    Check(cudaMemcpy(&sum, values[gpu], sizeof(int), cudaMemcpyDeviceToHost));
    EXPECT_EQ(sum, 0 + 1 + 2 + 3);
    Check(cudaFree(values[gpu]));
    Check(ncclCommDestroy(comms[gpu]));
  }
}

}  // namespace
