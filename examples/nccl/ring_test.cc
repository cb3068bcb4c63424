// Blocks travel round a ring. While one stream passes a block on, another stores it.
#include <array>
#include <fstream>
#include <vector>

#include <ranktest/ranktest.h>

#include "checked.h"

namespace {

ncclComm_t Connect(int rank, int size) {
  const auto file = ranktest::SharedDir() / "id";
  ncclUniqueId id;
  if (rank == 0) {
    Check(ncclGetUniqueId(&id));
    std::ofstream(file, std::ios::binary).write(id.internal, sizeof id);
  }
  ranktest::Barrier();
  std::ifstream(file, std::ios::binary).read(id.internal, sizeof id);
  ncclComm_t comm = nullptr;
  Check(ncclCommInitRank(&comm, size, id, rank));
  return comm;
}

// Gives the blocks of all ranks, in their order.
std::vector<int> GatherRoundARing(const std::vector<int>& own, ncclComm_t comm, int rank,
                                  int size) {
  const std::size_t count = own.size();
  const std::size_t bytes = count * sizeof(int);
  std::array<int*, 2> blocks{};
  int* all = nullptr;
  for (int*& block : blocks) Check(cudaMalloc(&block, bytes));
  Check(cudaMalloc(&all, bytes * size));
  cudaStream_t passing = nullptr;
  cudaStream_t storing = nullptr;
  cudaEvent_t arrived = nullptr;
  cudaEvent_t stored = nullptr;
  for (cudaStream_t* stream : {&passing, &storing})
    Check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  for (cudaEvent_t* event : {&arrived, &stored}) Check(cudaEventCreate(event));

  Check(cudaMemcpyAsync(blocks[0], own.data(), bytes, cudaMemcpyHostToDevice, passing));
  for (int step = 0; step < size; ++step) {
    int* const here = blocks.at(step % 2);
    int* const next = blocks.at(1 - step % 2);
    Check(cudaEventRecord(arrived, passing));
    // The next block takes the place of the one before this, which must have been stored.
    Check(cudaStreamWaitEvent(passing, stored));
    Check(cudaStreamWaitEvent(storing, arrived));
    const int owner = (rank - step + size) % size;
    Check(cudaMemcpyAsync(all + owner * count, here, bytes, cudaMemcpyDeviceToDevice, storing));
    Check(cudaEventRecord(stored, storing));
    if (step + 1 == size) break;
    Check(ncclGroupStart());
    Check(ncclSend(here, count, ncclInt, (rank + 1) % size, comm, passing));
    Check(ncclRecv(next, count, ncclInt, (rank - 1 + size) % size, comm, passing));
    Check(ncclGroupEnd());
  }
  std::vector<int> result(count * size);
  Check(cudaMemcpyAsync(result.data(), all, bytes * size, cudaMemcpyDeviceToHost, storing));
  Check(cudaStreamSynchronize(storing));

  for (int* memory : {blocks[0], blocks[1], all}) Check(cudaFree(memory));
  for (cudaStream_t stream : {passing, storing}) Check(cudaStreamDestroy(stream));
  for (cudaEvent_t event : {arrived, stored}) Check(cudaEventDestroy(event));
  return result;
}

DIST_TEST(Ring, GathersEveryBlock, WorldSizes(2, 4), NoGroup()) {
  const int rank = ranktest::Rank();
  const int size = ranktest::WorldSize();
  Check(cudaSetDevice(ranktest::LocalRank()));
  ncclComm_t comm = Connect(rank, size);

  const std::vector<int> all = GatherRoundARing({2 * rank, 2 * rank + 1}, comm, rank, size);

  for (int i = 0; i < 2 * size; ++i) EXPECT_EQ(all.at(i), i);
  Check(ncclCommDestroy(comm));
}

}  // namespace
