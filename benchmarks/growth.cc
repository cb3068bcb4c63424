// Work of each kind at one size and at ten times that. Each case records its CPU time, and how many
// threads it has at its busiest.

#include <ctime>
#include <filesystem>
#include <future>

#include <c10/cuda/CUDAStream.h>
#include <ranktest/torch.h>

#include "tests/libraries/cuda/support.h"

namespace {

class Growth : public testing::TestWithParam<int> {
 protected:
  // `step` runs `count` times, or ten times as often. `finish` lets the GPU come to an end.
  static void Measure(
      int count, const std::function<void(int)>& step,
      const std::function<void()>& finish = [] {}) {
    step(0);
    const std::clock_t start = std::clock();
    for (int i = 1; i < count * GetParam(); ++i) step(i);
    const auto threads = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    finish();
    OK(cudaDeviceSynchronize());
    if (ranktest::Rank() > 0) return;
    RecordProperty("seconds",
                   std::to_string(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC));
    RecordProperty("threads", std::to_string(threads));
  }
};

DIST_TEST_P(Growth, Slices, WorldSizes(1)) {
  const at::Tensor table = at::ones({6000L * GetParam(), 4}, at::kCUDA);
  const at::Tensor row = at::zeros({4}, at::kCUDA);
  Measure(6000, [&](int i) { table[i].copy_(row); });
}

DIST_TEST_P(Growth, PinnedCopies, WorldSizes(1)) {
  const auto idle = c10::cuda::getStreamFromPool();
  std::vector<at::Tensor> kept;
  Measure(1000, [&](int /*i*/) {
    kept.emplace_back(at::zeros({1024}, at::TensorOptions().pinned_memory(true)))
        .to(at::kCUDA, true);
    idle.synchronize();
  });
}

DIST_TEST_P(Growth, HostFunctions, WorldSizes(1)) {
  std::promise<void> gate;
  std::future<void> opened = gate.get_future();
  const auto wait = [](void* own) { static_cast<std::future<void>*>(own)->wait(); };
  Measure(
      400, [&](int /*i*/) { OK(cudaLaunchHostFunc(nullptr, wait, &opened)); },
      [&] { gate.set_value(); });
}

DIST_TEST_P(Growth, Streams, WorldSizes(1)) {
  int* const data = cuda_tests::Ints(1);
  Measure(1000, [&](int /*i*/) {
    OK(cudaMemsetAsync(data, 0, 4, cuda_tests::NewStream(cudaStreamDefault)));
    OK(cudaMemset(data, 0, 4));
  });
}

DIST_TEST_P(Growth, Communicators, WorldSizes(2)) {
  ncclComm_t world = cuda_tests::World();
  int* const data = cuda_tests::Ints(1);
  Measure(200, [&](int /*i*/) {
    ncclComm_t part = nullptr;
    OK(ncclCommSplit(world, 0, 0, &part, nullptr));
    OK(ncclAllReduce(data, data, 1, ncclInt, ncclSum, part, nullptr));
    OK(ncclCommDestroy(part));
  });
}

INSTANTIATE_TEST_SUITE_P(Times, Growth, testing::Values(1, 10), testing::PrintToStringParamName());

}  // namespace
