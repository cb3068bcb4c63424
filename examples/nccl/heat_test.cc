// A halo exchange on one stream, while another computes the inner cells.
#include "heat.h"

#include <fstream>
#include <vector>

#include <ranktest/ranktest.h>

#include "checked.h"

namespace {

constexpr int kCells = 1000;  // Of each rank. Before and after them lies a neighbour's.

class Heat : public testing::Test {
 protected:
  void SetUp() override {
    const auto file = ranktest::SharedDir() / "id";
    ncclUniqueId id;
    Check(ncclGetUniqueId(&id));
    if (ranktest::Rank() == 0) std::ofstream(file).write(id.internal, sizeof id);
    ranktest::Barrier();
    std::ifstream(file).read(id.internal, sizeof id);
    Check(ncclCommInitRank(&comm, ranktest::WorldSize(), id, ranktest::Rank()));
    Check(cudaStreamCreate(&compute));
    Check(cudaStreamCreate(&push));
    Check(cudaEventCreate(&event));
    Check(cudaMalloc(&change, sizeof(float)));
    Check(cudaMemset(change, 0, sizeof(float)));
    Check(cudaMalloc(&now, (kCells + 2) * sizeof(float)));
    Check(cudaMalloc(&next, (kCells + 2) * sizeof(float)));
    // Only the last cell of each rank is warm.
    std::vector<float> cells(kCells + 2, 0);
    cells[0] = cells[kCells] = 4;
    Check(cudaMemcpy(now, cells.data(), cells.size() * sizeof(float), cudaMemcpyHostToDevice));
  }

  void MakeWait(cudaStream_t waiting, cudaStream_t awaited) const {
    Check(cudaEventRecord(event, awaited));
    Check(cudaStreamWaitEvent(waiting, event));
  }

  void Step(bool waits_for_edges) {
    const int after = (ranktest::Rank() + 1) % ranktest::WorldSize();
    const int before = (ranktest::Rank() + ranktest::WorldSize() - 1) % ranktest::WorldSize();
    MakeWait(push, compute);
    if (waits_for_edges) MakeWait(compute, push);
    Relax(now, next, 2, kCells, change, compute);
    Relax(now, next, 1, 2, change, push);
    Relax(now, next, kCells, kCells + 1, change, push);
    Check(ncclGroupStart());
    Check(ncclSend(next + kCells, 1, ncclFloat, after, comm, push));
    Check(ncclRecv(next, 1, ncclFloat, before, comm, push));
    Check(ncclSend(next + 1, 1, ncclFloat, before, comm, push));
    Check(ncclRecv(next + kCells + 1, 1, ncclFloat, after, comm, push));
    Check(ncclGroupEnd());
    std::swap(now, next);
  }

  ncclComm_t comm = nullptr;
  cudaStream_t compute = nullptr;
  cudaStream_t push = nullptr;
  cudaEvent_t event = nullptr;
  float* now = nullptr;
  float* next = nullptr;
  float* change = nullptr;
};

DIST_TEST_F(Heat, CrossesFromRankToRank, WorldSizes(3)) {
  for (int step = 0; step < 2; ++step) Step(true);
  std::vector<float> cells(3);
  Check(cudaMemcpy(cells.data(), now, cells.size() * sizeof(float), cudaMemcpyDeviceToHost));
  EXPECT_EQ(cells, (std::vector<float>{2, 0, 1}));
}

using HeatBug = Heat;

// The second and the last but one of the cells need the edges of the step before.
DIST_TEST_F(HeatBug, TheInnerCellsDoNotWait, WorldSizes(3),
            ExpectFailure("Race: .*heat.cu:7.*heat.cu:6|heat.cu:6.*heat.cu:7")) {
  for (int step = 0; step < 2; ++step) Step(false);
}

}  // namespace
