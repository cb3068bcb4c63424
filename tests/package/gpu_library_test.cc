// The program and its shared library must see the same GPUs.

#include <cuda_runtime.h>

#include <ranktest/ranktest.h>

void WithOnes(cudaStream_t stream, void (*use)(const void*));
void SumOnOwnGroup(int gpu, int count);

namespace {

void ExpectOne(const void* on_gpu) {
  float value = 0;
  EXPECT_EQ(cudaMemcpy(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_EQ(value, 1);
}

DIST_TEST(Library, SharesMemory) { WithOnes(nullptr, ExpectOne); }

DIST_TEST(Library, SharesTheRaceDetector, ExpectFailure("gpu_library.cc:.*gpu_library_test.cc:")) {
  cudaStream_t side = nullptr;
  cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  WithOnes(side, ExpectOne);
}

// use_installed reads their reports.
DIST_TEST(Library, DISABLED_ShapesDiffer, NoGroup()) {
  SumOnOwnGroup(ranktest::Rank(), 4 + ranktest::Rank());
}
DIST_TEST(Library, DISABLED_OneGpu, NoGroup()) { SumOnOwnGroup(0, 4); }

}  // namespace
