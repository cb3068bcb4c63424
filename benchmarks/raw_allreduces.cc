// Many small allreduces on the emulated GPU, through Group() and through NCCL's C interface.

#include <nccl.h>

#include <ranktest/torch.h>

namespace {

constexpr int kCalls = 5000;

DIST_TEST(Allreduces, ThroughTheGroup, WorldSizes(2)) {
  std::vector<at::Tensor> values{at::zeros({8}, at::kCUDA)};
  for (int i = 0; i < kCalls; ++i) ranktest::Group()->allreduce(values)->wait();
  EXPECT_EQ(values[0].sum().item<float>(), 0);
}

DIST_TEST(Allreduces, Raw, WorldSizes(2)) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ranktest::Store()
      ->compareSet("id", "", std::string(id.internal, sizeof id))
      .copy(id.internal, sizeof id);
  ncclComm_t comm = nullptr;
  ASSERT_EQ(ncclCommInitRank(&comm, ranktest::WorldSize(), id, ranktest::Rank()), ncclSuccess);
  const at::Tensor values = at::zeros({8}, at::kCUDA);
  for (int i = 0; i < kCalls; ++i)
    ASSERT_EQ(
        ncclAllReduce(values.data_ptr(), values.data_ptr(), 8, ncclFloat, ncclSum, comm, nullptr),
        ncclSuccess);
  EXPECT_EQ(values.sum().item<float>(), 0);
  ncclCommDestroy(comm);
}

}  // namespace
