#include "harness/runner/config/platform.h"

#include <gmock/gmock.h>

#include "harness/runner/config/gpu_allotment.h"

namespace ranktest::internal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(PlatformChoice, DependsOnWhetherGpusAreShort) {
  CaseSpec spec;
  spec.backend = BackendKind::kNccl;
  EXPECT_EQ(ChoosePlatform(spec, 4).obstacle, "");
  EXPECT_EQ(ChoosePlatform(spec, 4, "Too few.").obstacle, "Too few.");
  EXPECT_FALSE(ChoosePlatform(spec, 4, "Too few.").fails);
  spec.backend = BackendKind::kAuto;
  EXPECT_EQ(ChoosePlatform(spec, 4).platform.transport, Transport::kNccl);
  EXPECT_EQ(ChoosePlatform(spec, 4, "Too few.").platform.transport, Transport::kGloo);
  spec.require_gpus = true;
  EXPECT_TRUE(ChoosePlatform(spec, 4, "Too few.").fails);
  EXPECT_EQ(RulesFor(spec), Rules::kNccl);
  spec.allows_nccl = false;
  EXPECT_EQ(ChoosePlatform(spec, 4).platform,
            (Platform{DeviceKind::kCpu, Transport::kGloo, Rules::kGloo}));
  EXPECT_EQ(ChoosePlatform(spec, 4).obstacle, "");
}

std::vector<GpuNames> OneMachine(std::size_t ranks, int gpus) {
  return {ranks, NumberedGpus(gpus)};
}

TEST(GpusOfRanks, AreTheirOwnUnlessTheyMayShare) {
  CaseSpec spec;
  EXPECT_THAT(AllotGpus(spec, OneMachine(3, 4)).first, ElementsAre(0, 1, 2));
  EXPECT_THAT(AllotGpus(spec, OneMachine(4, 3)).shortage,
              HasSubstr("needs 4 GPUs, one per rank, and found 3. With --ranktest_share_gpus"));
  spec.gpu_limit = 2;
  EXPECT_THAT(AllotGpus(spec, OneMachine(4, 8)).shortage, HasSubstr("found 2"));
  spec.share_gpus = true;
  EXPECT_THAT(AllotGpus(spec, OneMachine(5, 8)).first, ElementsAre(0, 1, 0, 1, 0));
  EXPECT_TRUE(AllotGpus(spec, OneMachine(3, 2)).shared);
  EXPECT_FALSE(AllotGpus(spec, OneMachine(2, 2)).shared);
  EXPECT_EQ(AllotGpus(spec, OneMachine(2, 0)).shortage, "The case needs 1 GPU, and found 0.");
}

TEST(GpusOfRanks, MayBeSeveralEach) {
  CaseSpec spec;
  spec.gpus_per_rank = 2;
  EXPECT_THAT(AllotGpus(spec, OneMachine(2, 4)).first, ElementsAre(0, 2));
  EXPECT_THAT(AllotGpus(spec, OneMachine(2, 3)).shortage, HasSubstr("4 GPUs, 2 per rank"));
  spec.share_gpus = true;
  EXPECT_THAT(AllotGpus(spec, OneMachine(2, 3)).first, ElementsAre(0, 0));
  EXPECT_THAT(AllotGpus(spec, OneMachine(2, 1)).shortage, HasSubstr("needs 2 GPUs, and found 1"));
}

TEST(GpusOfRanks, AreToldApartByNameAndNotByNumber) {
  const CaseSpec spec;
  EXPECT_THAT(AllotGpus(spec, {{"a"}, {"b"}, {"c", "d"}, {"c", "d"}}).first,
              ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(AllotGpus(spec, {{"a", "b"}, {"a", "c"}}).first, ElementsAre(0, 1));
  EXPECT_THAT(AllotGpus(spec, {{"a"}, {"b"}, {"b"}}).shortage,
              HasSubstr("needs 2 GPUs on the machine of rank 2"));
}

TEST(NcclTimeout, IsSetOnlyForGroupsThatLoseAMember) {
  using std::chrono::seconds;
  CaseSpec spec;
  spec.timeout = seconds(60);
  spec.faults = {{FaultKind::kKill, 2, 1, {}}};
  EXPECT_EQ(NcclTimeout(spec, {0, 1}), seconds(0));
  EXPECT_EQ(NcclTimeout(spec, {0, 2}), seconds(10));
  spec.timeout = seconds(6);
  EXPECT_EQ(NcclTimeout(spec, {0, 2}), seconds(2));
  spec.group_timeout = seconds(5);
  EXPECT_EQ(NcclTimeout(spec, {0, 2}), seconds(5));
}

}  // namespace
}  // namespace ranktest::internal
