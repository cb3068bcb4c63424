#include "harness/config/backend_choice.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

using testing::HasSubstr;

TEST(BackendChoice, DependsOnTheGpusThatAreThere) {
  CaseSpec spec;
  spec.world_size = 4;
  spec.backend = BackendKind::kNccl;
  EXPECT_EQ(ChooseBackend(spec, 4, 4).obstacle, "");
  EXPECT_THAT(ChooseBackend(spec, 3, 4).obstacle,
              HasSubstr("needs 4 GPUs, one per rank, and found 3"));
  EXPECT_FALSE(ChooseBackend(spec, 3, 4).fails);
  spec.backend = BackendKind::kAuto;
  EXPECT_EQ(ChooseBackend(spec, 4, 4).backend, BackendKind::kNccl);
  EXPECT_EQ(ChooseBackend(spec, 3, 4).backend, BackendKind::kGloo);
  spec.gpu_limit = 2;
  EXPECT_EQ(ChooseBackend(spec, 8, 4).backend, BackendKind::kGloo);
  spec.require_gpus = true;
  EXPECT_TRUE(ChooseBackend(spec, 8, 4).fails);
  spec.allows_nccl = false;
  EXPECT_EQ(ChooseBackend(spec, 8, 4).obstacle, "");
}

}  // namespace
}  // namespace ranktest::internal
