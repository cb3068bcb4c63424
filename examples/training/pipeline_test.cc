// Each rank is one stage of a pipeline, and passes micro-batches on with send and recv.
#include <vector>

#include <ranktest/torch.h>

namespace {

DIST_TEST(Pipeline, MatchesOneProcess, WorldSizes(2, 3)) {
  const int stage = ranktest::Rank();
  const int last = ranktest::WorldSize() - 1;
  at::manual_seed(7);  // The same whole model on every rank.
  const at::Tensor layers = at::randn({last + 1, 4, 4}).to(ranktest::Device());
  const at::Tensor batch = at::randn({6, 4}).to(ranktest::Device());

  std::vector<at::Tensor> results;
  for (const at::Tensor& micro_batch : batch.chunk(3)) {
    std::vector<at::Tensor> activations{stage == 0 ? micro_batch : at::empty_like(micro_batch)};
    if (stage > 0) ranktest::Group()->recv(activations, stage - 1, 0)->wait();
    activations[0] = activations[0].matmul(layers[stage]).tanh();
    if (stage < last) ranktest::Group()->send(activations, stage + 1, 0)->wait();
    results.push_back(activations[0]);
  }

  if (stage < last) return;
  at::Tensor expected = batch;
  for (const at::Tensor& layer : layers.unbind()) expected = expected.matmul(layer).tanh();
  EXPECT_THAT(at::cat(results), ranktest::TensorNear(expected));
}

}  // namespace
