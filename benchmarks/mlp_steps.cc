// Training steps of an MLP on Device(), for the cost of the emulated GPU. The parameter is its
// width.

#include <ranktest/torch.h>
#include <torch/torch.h>

namespace {

class Mlp : public testing::TestWithParam<int> {};

DIST_TEST_P(Mlp, Trains, WorldSizes(1), NoGroup()) {
  const int width = GetParam();
  torch::nn::Sequential model(torch::nn::Linear(width, width), torch::nn::ReLU(),
                              torch::nn::Linear(width, width));
  model->to(ranktest::Device());
  torch::optim::SGD optimizer(model->parameters(), 0.01);
  const torch::Tensor batch = torch::randn({128, width}, ranktest::Device());
  for (int step = 0; step < (width > 100 ? 400 : 5000); ++step) {
    optimizer.zero_grad();
    model->forward(batch).square().mean().backward();
    optimizer.step();
  }
  EXPECT_LT(model->forward(batch).square().mean().item<float>(), 1);
}

INSTANTIATE_TEST_SUITE_P(Width, Mlp, testing::Values(16, 512), testing::PrintToStringParamName());

}  // namespace
