// Every rank saves its shard of a tensor, and every rank can put the whole together again.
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

DIST_TEST(Checkpoint, ShardsLoadAsTheWhole, WorldSizes(2, 3)) {
  at::manual_seed(7);  // The same whole model on every rank.
  const at::Tensor whole = at::randn({7, 4}).to(ranktest::Device());

  Save(whole.tensor_split(ranktest::WorldSize())[ranktest::Rank()], ranktest::Rank());
  ranktest::Group()->barrier()->wait();

  std::vector<at::Tensor> shards(ranktest::WorldSize());
  for (int rank = 0; rank < ranktest::WorldSize(); ++rank) shards[rank] = Load(rank);
  EXPECT_THAT(at::cat(shards).to(ranktest::Device()), ranktest::TensorEq(whole));
}

}  // namespace
