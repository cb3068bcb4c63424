// What a kernel's host twin sees, and what it may do beside other work. These pass.

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {
namespace {

class Twin : public OneRank {};

struct Table {
  int rows;
  int** pointers;
};

void SwapAndCount(Table table, const int* begin, const int* end) {
  std::swap(table.pointers[0], table.pointers[1]);
  for (int row = 0; row < table.rows; ++row) *table.pointers[row] += static_cast<int>(end - begin);
  EXPECT_EQ(ranktest::ThisLaunch().grid[0] * ranktest::ThisLaunch().block[0], 3 * 64);
}

DIST_TEST_F(Twin, FollowsPointersInStructsAndInMemory) {
  ranktest::EmulateKernel(SwapAndCount, SwapAndCount);
  int* const first = Ints(1, 1);
  int* managed = nullptr;
  OK(cudaMallocManaged(&managed, sizeof(int)));
  *managed = 2;
  int** const pointers = OnGpu<int*>({first, managed});
  const int* const range = Ints(1024);
  OK(Launch(SwapAndCount, nullptr, {2, pointers}, range, range + 1024));
  EXPECT_THAT(OnHost(pointers, 2), ElementsAre(managed, first));
  EXPECT_THAT(OnHost(first), ElementsAre(1025));
  EXPECT_EQ(*managed, 1026);
}

DIST_TEST_F(Twin, ReachesAPeerThatIsEnabled, Gpus(2)) {
  int* const memory = Ints(1);
  OK(cudaSetDevice(1));
  OK(cudaDeviceEnablePeerAccess(0, 0));
  OK(Launch(AddKernel, nullptr, memory, 1, 1, 5));
  EXPECT_THAT(OnHost(memory), ElementsAre(5));
}

DIST_TEST_F(Twin, ABadLaunchGetsTheRealCodes) {
  int* values = nullptr;
  int zero = 0;
  std::array<void*, 4> arguments{static_cast<void*>(&values), &zero, &zero, &zero};
  EXPECT_EQ(cudaLaunchKernel(AddKernel, 1, 2048, arguments.data()), cudaErrorInvalidValue);
  EXPECT_EQ(cudaLaunchKernel(AddKernel, 0, 32, arguments.data()), cudaErrorInvalidValue);
}

DIST_TEST_F(Twin, SoDoesOneOnAnotherGpusStream, Gpus(2)) {
  cudaStream_t stream = NewStream();
  OK(cudaSetDevice(1));
  EXPECT_EQ(Launch(AddKernel, stream, nullptr, 0, 1, 0), cudaErrorInvalidResourceHandle);
}

// Rank 1 sends only after rank 0's kernel has run.
DIST_TEST(TwinOnRanks, RunsWhileAnotherPartOfItsMemoryIsInFlight) {
  ranktest::EmulateKernel(AddKernel, AddKernel);
  Load(AddKernel);
  ncclComm_t comm = World();
  int* const memory = Ints(2, Rank() + 1);
  OK(Rank() == 0 ? ncclRecv(memory, 0, ncclInt, 1, comm, nullptr)
                 : ncclSend(memory, 0, ncclInt, 0, comm, nullptr));
  if (Rank() == 0) {
    OK(ncclRecv(memory, 1, ncclInt, 1, comm, NewStream()));
    OK(Launch(AddKernel, NewStream(), memory + 1, 1, 1, 10));
  }
  ranktest::Barrier();
  if (Rank() == 1) {
    OK(ncclSend(memory, 1, ncclInt, 0, comm, nullptr));
  }
  OK(cudaDeviceSynchronize());
  EXPECT_THAT(OnHost(memory, 2), ElementsAre(2, Rank() == 0 ? 11 : 2));
}

}  // namespace
}  // namespace cuda_tests
