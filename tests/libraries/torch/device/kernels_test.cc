// Code for kCUDA gives the CPU's results on the emulated GPU, and a GPU's errors. These pass.

#include <sstream>
#include <thread>

#include <ATen/autocast_mode.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <ranktest/gpu.h>
#include <ranktest/torch.h>
#include <torch/torch.h>

namespace kernels {
namespace {

using ranktest::Device;
using testing::HasSubstr;
using testing::ThrowsMessage;
using torch::Tensor;
namespace nn = torch::nn;

class OneGpu : public testing::Test {
 protected:
  static ranktest::Options DistOptions() { return {ranktest::WorldSizes(1), ranktest::NoGroup()}; }
};

// All that a module holds after three steps on the device.
template <typename Make, typename Forward>
Tensor Trained(at::Device device, const Make& make, const Forward& forward, at::IntArrayRef shape) {
  torch::manual_seed(1);
  auto module = make();
  const Tensor input = torch::randn(shape).to(device);
  module->to(device);
  torch::optim::Adam optimizer(module->parameters(), torch::optim::AdamOptions(0.01).eps(0.01));
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    forward(module, input).sin().sum().backward();
    optimizer.step();
  }
  std::vector<Tensor> all = module->parameters();
  for (const Tensor& buffer : module->buffers()) all.push_back(buffer);
  for (Tensor& tensor : all) {
    EXPECT_EQ(tensor.device(), device);
    tensor = tensor.detach().flatten().to(torch::kFloat);
  }
  return torch::cat(all).cpu();
}

void ExpectAsOnCpu(const auto& make, const auto& forward, at::IntArrayRef shape, double tolerance) {
#ifdef ON_REAL_GPUS  // They add in another order, and cuDNN rounds to TF32.
  tolerance = 1e-3;
#endif
  const Tensor error =
      Trained(Device(), make, forward, shape) - Trained(torch::kCPU, make, forward, shape);
  EXPECT_LE(error.abs().max().item<double>(), tolerance);
}

// A real GPU has other words for it.
auto Refused([[maybe_unused]] const char* why) {
#ifdef ON_REAL_GPUS
  why = "";
#endif
  return ThrowsMessage<c10::Error>(HasSubstr(why));
}

constexpr auto kPlain = [](auto& module, const Tensor& input) { return module->forward(input); };
constexpr auto kFirst = [](auto& module, const Tensor& input) {
  return std::get<0>(module->forward(input));
};

DIST_TEST_F(OneGpu, AnMlpAndACnnWithBatchNormEqualTheCpusBitForBit) {
  ExpectAsOnCpu([] { return nn::Sequential(nn::Linear(8, 16), nn::ReLU(), nn::Linear(16, 2)); },
                kPlain, {4, 8}, 0);
  ExpectAsOnCpu(
      [] { return nn::Sequential(nn::Conv2d(2, 3, 3), nn::BatchNorm2d(3), nn::MaxPool2d(2)); },
      kPlain, {4, 2, 8, 8}, 0);
}

DIST_TEST_F(OneGpu, RecurrentModulesAndATransformerAreCloseToTheCpus) {
  ExpectAsOnCpu([] { return nn::LSTM(4, 6); }, kFirst, {5, 2, 4}, 1e-5);
  ExpectAsOnCpu([] { return nn::GRU(4, 6); }, kFirst, {5, 2, 4}, 1e-5);
  ExpectAsOnCpu(
      [] {
        return nn::TransformerEncoderLayer(
            nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(16).dropout(0));
      },
      kPlain, {5, 2, 8}, 1e-5);
}

DIST_TEST_F(OneGpu, ViewsIndicesAndResizesShareTheirMemory) {
  const auto play = [](at::Device device) {
    Tensor all = torch::arange(12, torch::device(device).dtype(torch::kFloat));
    all.view({3, 4}).t()[1].mul_(2);
    all.index_put_({torch::tensor({0, 2})}, -1);
    Tensor out = torch::empty({0}, device);
    torch::add_out(out, all, torch::tensor(1.0F));
    return torch::cat({out.index({out > 5}), all.resize_({20}).slice(0, 0, 12)}).cpu();
  };
  EXPECT_TRUE(play(Device()).equal(play(torch::kCPU)));
}

DIST_TEST_F(OneGpu, ItHasItsOwnGenerator) {
  const auto draw = [] {
    torch::cuda::manual_seed(5);
    return torch::dropout(torch::rand({50}, Device()), 0.5, true).cpu();
  };
  const Tensor cpu_state = at::detail::getDefaultCPUGenerator().get_state();
  EXPECT_TRUE(draw().equal(draw()));
  EXPECT_FALSE(draw().equal(torch::rand({50}, Device()).cpu()));
  EXPECT_TRUE(cpu_state.equal(at::detail::getDefaultCPUGenerator().get_state()));
}

DIST_TEST_F(OneGpu, AutocastAndSavingWork) {
  const Tensor ones = torch::ones({2, 2}, torch::kCUDA);
  at::autocast::set_autocast_enabled(torch::kCUDA, true);
  const Tensor product = ones.mm(ones);
  const Tensor soft = product.softmax(1);
  at::autocast::set_autocast_enabled(torch::kCUDA, false);
  EXPECT_EQ(product.scalar_type(), torch::kHalf);
  EXPECT_TRUE(soft.equal(ones / 2));

  std::stringstream file;
  torch::save(soft, file);
  Tensor loaded;
  torch::load(loaded, file);
  EXPECT_EQ(loaded.device(), Device());
  EXPECT_TRUE(loaded.equal(soft));
}

Tensor Twice(const Tensor& input) { return torch::tensor(2 * *input.const_data_ptr<float>()); }

DIST_TEST_F(OneGpu, AUsersOpRunsItsCpuKernelOrNamesItself) {
  torch::Library library(torch::Library::DEF, "users", std::nullopt, __FILE__, __LINE__);
  library.def("twice(Tensor input) -> Tensor").def("none(Tensor input) -> Tensor");
  library.impl("twice", torch::dispatch(torch::kCPU, Twice));
  const auto call = [](const char* name) {
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow(name, "")
        .typed<Tensor(const Tensor&)>()
        .call(torch::ones({}, Device()));
  };
  EXPECT_EQ(call("users::twice").device(), Device());
  EXPECT_EQ(call("users::twice").item<float>(), 2);
  EXPECT_THAT([&] { call("users::none"); }, ThrowsMessage<c10::Error>(HasSubstr("users::none")));
}

DIST_TEST_F(OneGpu, AnOpThatWouldFollowAPointerOnTheHostNamesItself) {
  Tensor ones = torch::ones({4}, Device());
  EXPECT_THAT([&] { at::range_out(ones, 0, 3); },
              ThrowsMessage<c10::Error>(HasSubstr("aten::range")));
  EXPECT_THAT([&] { at::choose_qparams_optimized(ones, 4, 2, 0.5, 8); },
              ThrowsMessage<c10::Error>(HasSubstr("aten::choose_qparams_optimized")));
}

DIST_TEST_F(OneGpu, MatricesOfWholeNumbersAreNotMultiplied) {
  const auto refused = Refused("is not implemented for Long on a GPU");
  const Tensor square = torch::ones({2, 2}, Device()).to(at::kLong);
  const Tensor row = square[0];
  const Tensor batch = square.expand({3, 2, 2});
  EXPECT_THAT([&] { square.matmul(square); }, refused);
  EXPECT_THAT([&] { square.matmul(row); }, refused);
  EXPECT_THAT([&] { row.matmul(row); }, refused);
  EXPECT_THAT([&] { square.clone().addmm_(square, square); }, refused);
  EXPECT_THAT([&] { torch::einsum("bij,bjk->bik", {batch, batch}); }, refused);

  // These need no cuBLAS.
  EXPECT_EQ(row.outer(row).sum().item<int>(), 4);
  EXPECT_EQ((square * square).sum().item<int>(), 4);
  EXPECT_EQ(square.narrow(1, 0, 0).mm(square.narrow(0, 0, 0)).sum().item<int>(), 0);
  EXPECT_EQ(square.cpu().mm(square.cpu()).sum().item<int>(), 8);
}

DIST_TEST_F(OneGpu, WhatOnlyTheCpusKernelsTakeIsRefused) {
  const Tensor image = torch::ones({1, 1, 2, 2}, Device());
  const Tensor whole = image.to(at::kLong);
  const Tensor half = image.to(at::kBFloat16);
  const Tensor weight = torch::ones({2}, Device());
  EXPECT_THAT([&] { at::conv2d(whole, whole); }, Refused("for Long on a GPU"));
  EXPECT_THAT([&] { at::max_pool2d(whole, 2); }, Refused("for Long on a GPU"));
  EXPECT_THAT([&] { half.igamma(half); }, Refused("for BFloat16 on a GPU"));
  EXPECT_THAT([&] { at::histogram(image); }, Refused("only on the CPU"));
  EXPECT_THAT([&] { at::layer_norm(half, {2}, weight); }, Refused("the dtype of its input"));
  EXPECT_EQ(at::layer_norm(half, {2}, weight.to(at::kBFloat16)).sum().item<int>(), 0);
  EXPECT_EQ(at::conv2d(half, half).item<int>(), 4);

  const Tensor of_cpu = at::scalar_tensor(3);
  EXPECT_THAT([&] { at::cat({weight, of_cpu}); }, Refused("same device"));
  EXPECT_THAT([&] { weight.clamp(of_cpu); }, Refused("same device"));
  EXPECT_THAT([&] { weight.sum().equal(of_cpu); }, Refused("same device"));
  EXPECT_EQ(weight.clamp(3).sum().item<int>(), 6);
  EXPECT_EQ(weight.masked_fill(weight > 0, of_cpu).maximum(of_cpu).sum().item<int>(), 6);
}

DIST_TEST_F(OneGpu, UnwrittenMemoryIsNan) {
  EXPECT_TRUE(torch::empty({9}, Device()).isnan().all().item<bool>());
  EXPECT_EQ(torch::ones({2}, Device()).resize_({5}).isnan().sum().item<int>(), 3);
}

DIST_TEST_F(OneGpu, MemoryIsCountedAndBounded, GpuMemory(1000)) {
  const Tensor first = torch::empty({100}, Device());
  torch::empty({150}, Device());
  EXPECT_THROW(torch::empty({151}, Device()), c10::OutOfMemoryError);
  EXPECT_EQ(ranktest::PeakGpuMemory(), 1000);
  EXPECT_EQ(at::cuda::getCurrentDeviceProperties()->totalGlobalMem, 1000);
}

DIST_TEST_F(OneGpu, MemoryIsCountedOnlyForTheResultsOfFusedOps) {
  const Tensor input = torch::ones({1, 2, 256, 32}, torch::dtype(torch::kHalf).device(Device()));
  const Tensor learnt = input.detach().requires_grad_();
  const Tensor each = torch::ones({2}, Device());
  at::scaled_dot_product_attention(learnt, learnt, learnt, {}, /*dropout_p=*/0.1);
  at::rms_norm(learnt, {32});
  at::batch_norm_stats(input, 1e-5);
  at::batch_norm_elemt(input, each, each, each, each, 1e-5);
  at::_chunk_cat({input}, 2, 129);
  EXPECT_LT(ranktest::PeakGpuMemory(), 2.1 * static_cast<double>(input.nbytes()));
}

DIST_TEST_F(OneGpu, WrongDevicesRaiseTheRealErrors, Gpus(2)) {
  const auto on = [](const char* device) { return torch::ones({2}, at::Device(device)); };
  const auto two_devices = ThrowsMessage<c10::Error>(HasSubstr("at least two devices"));
  EXPECT_THAT([&] { on("cuda:0") + on("cuda:1"); }, two_devices);
  EXPECT_THAT([&] { on("cuda:0") + on("cpu"); }, two_devices);
  EXPECT_THAT([&] { on("cuda:2"); },
              ThrowsMessage<c10::Error>(HasSubstr("invalid device ordinal")));
}

DIST_TEST(Nodes, EachRankHasItsOwnGpus, WorldSizes(4), Nodes(2), Gpus(2)) {
  EXPECT_EQ(torch::cuda::device_count(), 4);
  EXPECT_EQ(Device().index(), 2 * ranktest::LocalRank());
  EXPECT_EQ(torch::ones({1}, torch::kCUDA).device(), Device());
}

DIST_TEST(Nodes, WithoutAGroupTheTestChooses, NoGroup()) {
  setenv("CUDA_VISIBLE_DEVICES", " 1,7,0", 1);
  EXPECT_EQ(torch::cuda::device_count(), 1);
  EXPECT_EQ(c10::cuda::current_device(), 0);
}

DIST_TEST(Nodes, ATestForGlooHasNoGpu, Backends("gloo")) {
  EXPECT_TRUE(Device().is_cpu());
  EXPECT_FALSE(torch::cuda::is_available());
}

// On kept ranks, the last of these follows one in which autograd has counted fewer GPUs.
void BackwardOnAThread(int gpu) {
  std::thread([gpu] {
    const at::Tensor weights =
        at::ones({1}, at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(gpu))).requires_grad_();
    (weights * 2).sum().backward();
    EXPECT_EQ(weights.grad().item<float>(), 2);
  }).join();
}
DIST_TEST(MoreGpus, One, WorldSizes(1), NoGroup()) { BackwardOnAThread(0); }
DIST_TEST(MoreGpus, OneOfThree, WorldSizes(1), NoGroup(), Gpus(3)) {
  setenv("CUDA_VISIBLE_DEVICES", "0", 1);
  BackwardOnAThread(0);
}
DIST_TEST(MoreGpus, Three, WorldSizes(1), NoGroup(), Gpus(3)) { BackwardOnAThread(2); }

}  // namespace
}  // namespace kernels
