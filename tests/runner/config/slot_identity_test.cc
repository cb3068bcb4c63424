#include "harness/runner/config/slot_identity.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

using testing::HasSubstr;

TEST(SlotIdentity, TorchrunWinsOverMpiAndMpiOverSlurm) {
  Variables variables{{"SLURM_PROCID", "1"},
                      {"SLURM_STEP_NUM_TASKS", "2"},
                      {"SLURM_STEP_NODELIST", "gpu[07-09,12],login1"}};
  EXPECT_EQ(ReadSlotIdentity(variables).rank, 1);
  EXPECT_EQ(ReadSlotIdentity(variables).address, "gpu07");
  variables.insert({{"PMI_RANK", "2"}, {"PMI_SIZE", "3"}});
  EXPECT_EQ(ReadSlotIdentity(variables).rank, 2);
  variables.insert({{"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}});
  EXPECT_EQ(ReadSlotIdentity(variables).rank, 3);
  variables.insert(
      {{"RANK", "4"}, {"WORLD_SIZE", "5"}, {"MASTER_ADDR", "[::1]"}, {"MASTER_PORT", "29500"}});
  const SlotIdentity slot = ReadSlotIdentity(variables);
  EXPECT_EQ(std::tie(slot.rank, slot.size, slot.address, slot.port, slot.problem),
            std::make_tuple(4, 5, "::1", 19500, ""));
}

TEST(SlotIdentity, SaysWhatIsMissing) {
  EXPECT_THAT(ReadSlotIdentity({}).problem, HasSubstr("needs a launcher"));
  EXPECT_THAT(ReadSlotIdentity({{"RANK", "2"}, {"WORLD_SIZE", "2"}}).problem, HasSubstr("RANK=2"));
  EXPECT_THAT(ReadSlotIdentity({{"RANK", "1"}, {"WORLD_SIZE", "2"}}).problem,
              HasSubstr("needs MASTER_ADDR"));
}

}  // namespace
}  // namespace ranktest::internal
