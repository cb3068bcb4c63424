// Bugs of devices and streams, each with its mended twin. The parameter says whether it is mended.

#include <thread>

#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <ranktest/torch.h>

namespace gpu_bugs {
namespace {

using at::cuda::CUDAStreamGuard;
using ranktest::Group;

class Gpu : public testing::TestWithParam<bool> {
 protected:
  static bool Mended() { return GetParam(); }

  // The side stream waits for what the current one has been given so far.
  void Fork() const {
    at::cuda::CUDAEvent event;
    event.record();
    event.block(side);
  }

  void SetUp() override {
    bucket.push_back(at::ones({1024}, at::kCUDA));  // <made>
  }

  std::vector<at::Tensor> bucket;
  at::cuda::CUDAStream side = at::cuda::getStreamFromPool();
};

DIST_TEST_P(Gpu, NoWaitForTheSideStream) {
  if (Mended()) Fork();
  const CUDAStreamGuard guard(side);
  for (int step = 0; step < 3; ++step) bucket[0].mul_(2);  // <doubled>
}

DIST_TEST_P(Gpu, NoWaitBeforeACollective) {
  Fork();
  std::optional<CUDAStreamGuard> guard(side);
  bucket[0].mul_(2);  // <before>
  if (!Mended()) guard.reset();
  Group()->allreduce(bucket)->wait();  // <too early>
}

DIST_TEST_P(Gpu, NoWaitAfterACollective) {
  const auto work = Group()->allreduce(bucket);  // <not awaited>
  if (Mended()) work->wait();
  bucket[0].sum();  // <summed>
}

DIST_TEST_P(Gpu, AWaitOnTheWrongStream) {
  const auto work = Group()->allreduce(bucket);  // <awaited elsewhere>
  {
    const CUDAStreamGuard guard(Mended() ? at::cuda::getCurrentCUDAStream() : side);
    work->wait();
  }
  bucket[0].div_(2);  // <halved>
}

DIST_TEST_P(Gpu, AnEventRecordedTooEarly) {
  Fork();
  bucket[0].add_(1);  // <after the event>
  if (Mended()) Fork();
  const CUDAStreamGuard guard(side);
  bucket[0].max();  // <largest>
}

DIST_TEST_P(Gpu, NoRecordStream) {
  Fork();
  {
    const CUDAStreamGuard guard(side);
    bucket[0].min();  // <still read>
    if (Mended()) bucket[0].record_stream(side);
  }
  bucket.clear();
  at::zeros({1024}, at::kCUDA);  // <reused>
}

DIST_TEST_P(Gpu, TheHostReadsAnUnfinishedCopy) {
  const at::Tensor copy = bucket[0].to(at::kCPU, /*non_blocking=*/true);  // <copied>
  if (Mended()) at::cuda::getCurrentCUDAStream().synchronize();
  copy[0].item<float>();  // <looked at>
}

DIST_TEST_P(Gpu, AnotherThreadsStream) {
  if (Mended()) Fork();
  std::thread([this] {
    const CUDAStreamGuard guard(side);
    bucket[0].neg_();  // <negated>
  }).join();
}

DIST_TEST_P(Gpu, TheHostFollowsAPointer) {
  const at::Tensor tensor = Mended() ? bucket[0].cpu() : bucket[0];
  EXPECT_EQ(tensor.const_data_ptr<float>()[2] + 1, 2);  // <followed>
}

DIST_TEST_P(Gpu, AllRanksUseGpuZero) {
  if (!Mended()) bucket[0] = bucket[0].to(at::Device("cuda:0"));
  Group()->allreduce(bucket)->wait();
}

DIST_TEST_P(Gpu, ARankSkipsACollective) {
  if (Mended() || ranktest::Rank() == 0) Group()->allreduce(bucket)->wait();
}

INSTANTIATE_TEST_SUITE_P(Bug, Gpu, testing::Values(false));
INSTANTIATE_TEST_SUITE_P(Mended, Gpu, testing::Values(true));

}  // namespace
}  // namespace gpu_bugs
