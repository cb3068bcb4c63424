#include "harness/config/platform.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

using testing::HasSubstr;

TEST(PlatformChoice, DependsOnTheGpusThatAreThere) {
  CaseSpec spec;
  spec.world_size = 4;
  spec.backend = BackendKind::kNccl;
  EXPECT_EQ(ChoosePlatform(spec, 4, 4).obstacle, "");
  EXPECT_THAT(ChoosePlatform(spec, 3, 4).obstacle,
              HasSubstr("needs 4 GPUs, one per rank, and found 3"));
  EXPECT_FALSE(ChoosePlatform(spec, 3, 4).fails);
  spec.backend = BackendKind::kAuto;
  EXPECT_EQ(ChoosePlatform(spec, 4, 4).platform.transport, Transport::kNccl);
  EXPECT_EQ(ChoosePlatform(spec, 3, 4).platform.transport, Transport::kGloo);
  spec.gpu_limit = 2;
  EXPECT_EQ(ChoosePlatform(spec, 8, 4).platform.transport, Transport::kGloo);
  spec.require_gpus = true;
  EXPECT_TRUE(ChoosePlatform(spec, 8, 4).fails);
  EXPECT_EQ(RulesFor(spec), Rules::kNccl);
  spec.allows_nccl = false;
  EXPECT_EQ(ChoosePlatform(spec, 8, 4).platform,
            (Platform{DeviceKind::kCpu, Transport::kGloo, Rules::kGloo}));
  EXPECT_EQ(ChoosePlatform(spec, 8, 4).obstacle, "");
}

}  // namespace
}  // namespace ranktest::internal
