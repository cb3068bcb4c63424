// An allreduce in three steps, of which only one crosses between nodes.
#include <numeric>
#include <vector>

#include <ranktest/torch.h>

namespace {

DIST_TEST(HierarchicalAllreduce, MatchesOneProcess, WorldSizes(4, 6), Nodes(2)) {
  const int per_node = ranktest::LocalWorldSize();
  std::vector<int> neighbours(per_node);
  std::iota(neighbours.begin(), neighbours.end(), ranktest::NodeRank() * per_node);
  const auto node = ranktest::NewGroup(neighbours);
  const auto leaders = ranktest::NewGroup({0, per_node});  // Null on the other ranks.

  at::manual_seed(7);  // Every rank knows every rank's share.
  const at::Tensor shares = at::randn({ranktest::WorldSize(), 16}).to(ranktest::Device());
  std::vector<at::Tensor> sum{shares[ranktest::Rank()].clone()};
  node->reduce(sum)->wait();
  if (leaders) leaders->allreduce(sum)->wait();
  node->broadcast(sum)->wait();

  EXPECT_THAT(sum[0], ranktest::TensorNear(shares.sum(0)));
}

}  // namespace
