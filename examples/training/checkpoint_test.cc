// Four ranks each save their shard of a tensor, and after a restart two share it out anew.
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include <ranktest/torch.h>
#include <torch/csrc/jit/serialization/pickle.h>

namespace {

std::filesystem::path ShardPath(int rank) {
  return ranktest::SharedDir() / ("shard" + std::to_string(rank) + ".pt");
}

void Save(const at::Tensor& shard, int rank) {
  const std::vector<char> bytes = torch::jit::pickle_save(shard.cpu().clone());
  std::ofstream(ShardPath(rank), std::ios::binary).write(bytes.data(), std::ssize(bytes));
}

at::Tensor Load(int rank) {
  std::ifstream file(ShardPath(rank), std::ios::binary);
  return torch::jit::pickle_load(std::vector<char>(std::istreambuf_iterator<char>(file), {}))
      .toTensor();
}

at::Tensor OwnShard(const at::Tensor& whole) {
  return whole.tensor_split(ranktest::WorldSize())[ranktest::Rank()];
}

at::Tensor LoadWhole() {
  std::vector<at::Tensor> shards;
  for (int rank = 0; std::filesystem::exists(ShardPath(rank)); ++rank) shards.push_back(Load(rank));
  return at::cat(shards).to(ranktest::Device());
}

DIST_TEST(Checkpoint, SavesAtFourAndLoadsAtTwo, Stages(4, 2)) {
  const at::Tensor weights = at::arange(28.0, ranktest::Device()).view({7, 4});
  if (ranktest::Stage() == 0) {
    Save(OwnShard(weights), ranktest::Rank());
  } else {
    EXPECT_THAT(OwnShard(LoadWhole()), ranktest::TensorEq(OwnShard(weights)));
  }
}

}  // namespace
