#include "harness/runner/cluster/members.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

using testing::HasSubstr;

TEST(Placement, RanksThatAlternateBetweenMachinesAreNotEqualBlocks) {
  std::vector<SlotInfo> members(4);
  members[1].machine = members[3].machine = "other";
  const Placement last = PlaceOnCluster(members).back();
  EXPECT_EQ(std::tie(last.node, last.local_rank, last.local_size, last.nodes),
            std::make_tuple(1, 1, 2, 2));
  CaseSpec spec;
  spec.world_size = 4;
  spec.nodes = 2;
  spec.states_nodes = true;
  EXPECT_THAT(ClusterObstacle(spec, members, true), HasSubstr("in this order: 0,1,0,1"));
}

}  // namespace
}  // namespace ranktest::internal
