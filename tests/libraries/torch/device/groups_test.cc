// Groups that a program makes itself, and libtorch beside the C interfaces. These pass.

#include <malloc.h>

#include <ATen/DeviceAccelerator.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <ranktest/detail/backend_adapter.h>
#include <ranktest/torch.h>
#include <torch/csrc/distributed/c10d/NCCLUtils.hpp>

#include "tests/libraries/cuda/support.h"
#include "tests/libraries/torch/device/nccl_backend.h"

namespace groups {
namespace {

using ranktest::Group;
using ranktest::Rank;
using ranktest::WorldSize;
using Tensors = std::vector<at::Tensor>;

auto OwnGroup(const std::string& name) {
  return c10::make_intrusive<NcclBackend>(
      c10::make_intrusive<c10d::PrefixStore>(name, ranktest::Store()), Rank(), WorldSize());
}

template <typename Pointer>
float SumOfOnes(const Pointer& group) {
  Tensors values{at::ones({1}, at::kCUDA)};
  group->allreduce(values)->wait();
  return values[0].item<float>();
}

DIST_TEST(OwnGroup, ItsConstructorWaitsForNobody) {
  if (Rank() == 1) ranktest::Barrier();
  const auto first = OwnGroup(Rank() == 0 ? "a" : "b");
  const auto second = OwnGroup(Rank() == 0 ? "b" : "a");
  if (Rank() == 0) {
    OwnGroup("never used");
    ranktest::Barrier();
  }
  EXPECT_EQ(SumOfOnes(Rank() == 0 ? first : second), 2);
}

DIST_TEST(OwnGroup, AllMembersOnOneGpuGetTheError, WorldSizes(3), NoGroup()) {
  cuda_tests::AdmitToSharingGpus();
  EXPECT_THAT([] { SumOfOnes(OwnGroup("a")); },
              testing::ThrowsMessage<c10::DistBackendError>(testing::HasSubstr("Duplicate GPU")));
}

DIST_TEST(OwnGroup, ASecondWithTheSameKeysMayReadTheFirstsId,
          RANKTEST_TORCH_VERSION < 216 ? ExpectFailure("^Misuse: two groups write the same keys")
                                       : ranktest::Options()) {
  SumOfOnes(OwnGroup("a"));
  SumOfOnes(OwnGroup("a"));
}

DIST_TEST(OwnGroup, MayHaveTheKeysOfOneThatWasNeverUsed) {
  OwnGroup("a");
  EXPECT_EQ(SumOfOnes(OwnGroup("a")), 2);
}

DIST_TEST(OwnGroup, AMemberThatNeverComesIsADeadlock,
          ExpectFailure("rank 0 waits in ProcessGroupNCCL for member 1")) {
  if (Rank() == 0) SumOfOnes(OwnGroup("a"));
}

void ExpectNoMoreCalls(const c10::intrusive_ptr<NcclBackend>& group) {
  EXPECT_THAT([&] { SumOfOnes(group); },
              testing::ThrowsMessage<c10::DistBackendError>(testing::HasSubstr("was aborted")));
}

DIST_TEST(OwnGroup, ShutdownWaitsAndIsItsEnd) {
  const auto group = OwnGroup("a");
  Tensors values{at::ones({1}, at::kCUDA)};
  group->allreduce(values);
  group->shutdown();
  EXPECT_EQ(values[0].item<float>(), 2);
  ExpectNoMoreCalls(group);
}

DIST_TEST(OwnGroup, AbortEndsACallThatNobodyJoins) {
  const auto group = OwnGroup("a");
  Tensors values{at::ones({1}, at::kCUDA)};
  SumOfOnes(group);
  if (Rank() == 0) group->allreduce(values);
  ranktest::Barrier();
  group->abort();
  ranktest::Barrier();
}

DIST_TEST(SplitGroup, KeepsNcclsOrder, WorldSizes(4)) {
  const auto half = Group()->splitGroup({Rank() % 2, Rank() % 2 + 2}, {}, {}, {}, {});
  EXPECT_EQ(half->getBackend(at::kCUDA)->getBackendName(), "nccl");
  EXPECT_EQ(SumOfOnes(half), 2);
}

DIST_TEST(BothFrontEnds, ShareMemoryStreamsAndEvents) {
  ncclComm_t comm = cuda_tests::World();
  const c10::cuda::CUDAStreamGuard guard(
      c10::cuda::getStreamFromExternal(cuda_tests::NewStream(), ranktest::Device().index()));
  int* const raw = cuda_tests::Ints(4);
  using namespace c10d;  // NOLINT(google-build-using-namespace): libtorch's macro needs it.
  // The input is freed while the call may still be running, as stream order allows.
  C10D_NCCL_CHECK(ncclAllReduce(at::ones({4}, at::device(at::kCUDA).dtype(at::kInt)).data_ptr(),
                                raw, 4, ncclInt, ncclSum, comm, guard.current_stream()),
                  std::nullopt);
#ifndef ON_REAL_GPUS  // Not every libtorch exports it.
  EXPECT_EQ(getNcclDataType(at::kInt), ncclInt);
#endif
  const at::Tensor borrowed = at::from_blob(raw, {4}, at::device(at::kCUDA).dtype(at::kInt));
  borrowed.mul_(3);
  at::cuda::CUDAEvent done;
  done.record();
  OK(cudaStreamWaitEvent(nullptr, done));
  EXPECT_THAT(cuda_tests::OnHost(raw, 4), testing::Each(6));
#ifndef ON_REAL_GPUS  // There ranktest does not see NCCL's own functions.
  EXPECT_EQ(ranktest::Calls(), (std::vector<ranktest::CallRecord>{{"allreduce", {{4}}, 16}}));
#endif

  const at::Tensor pinned = at::from_blob(cuda_tests::Pinned(4), {4}, at::kInt);
  EXPECT_TRUE(pinned.is_pinned());
  pinned.copy_(borrowed, true);
  borrowed.copy_(pinned, true).add_(1);
  EXPECT_EQ(borrowed.sum().item<int>(), 28);
}

DIST_TEST(BothFrontEnds, ShareOneRaceDetector, WorldSizes(1),
          ExpectFailure("Race: .*aten::fill_.*cudaMemsetAsync")) {
  const at::Tensor ones = at::ones({4}, at::kCUDA);
  OK(cudaMemsetAsync(ones.data_ptr(), 0, 4, c10::cuda::getStreamFromPool().stream()));
}

DIST_TEST(Allocator, KeepsStatisticsAndLendsPointers, WorldSizes(1)) {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  void* const raw = allocator::raw_alloc(100);
  at::empty({100}, at::kCUDA);
  EXPECT_EQ(allocator::getDeviceStats(0).requested_bytes[0].peak, 500);
  EXPECT_EQ(allocator::getDeviceStats(0).allocated_bytes[0].peak, 1024);
  allocator::resetPeakStats(0);
  EXPECT_EQ(at::accelerator::getDeviceStats(0).allocated_bytes[0].peak, 512);
  allocator::raw_delete(raw);
  EXPECT_EQ(allocator::getDeviceStats(0).allocated_bytes[0].current, 0);
}

DIST_TEST(Allocator, CountsTheFlatCopyOfAList) {
  Tensors own{at::ones({256}, at::kCUDA)};
  std::vector<Tensors> all{{at::empty_like(own[0]), at::empty_like(own[0])}};
  Group()->allgather(all, own)->wait();
  Group()->reduce_scatter(own, all)->wait();
  EXPECT_EQ(ranktest::PeakGpuMemory(), (RANKTEST_TORCH_VERSION < 216 ? 5 : 3) * own[0].nbytes());
}

// Halves of a batch, put together as SyncBatchNorm does it.
DIST_TEST(SyncBatchNorm, ItsStepsEqualBatchNormOfTheWhole, WorldSizes(1)) {
  const at::Tensor whole = at::randn({5, 3, 2}, at::kCUDA).requires_grad_();
  const at::Tensor weight = at::randn({3}, at::kCUDA).requires_grad_();
  const at::Tensor running = at::ones({2, 2, 3}, at::kCUDA);
  const at::Tensor expected =
      at::batch_norm(whole, weight, {}, running[0][0], running[0][1], true, 0.1, 1e-5, false);
  const at::Tensor grad = at::randn_like(expected);
  expected.backward(grad);

  const at::NoGradGuard no_grad;
  const auto [mean0, invstd0] = at::batch_norm_stats(whole.slice(0, 0, 2), 1e-5);
  const auto [mean1, invstd1] = at::batch_norm_stats(whole.slice(0, 2), 1e-5);
  const at::Tensor counts = at::arange(4.0, 8, 2, at::kCUDA);
  const at::Tensor means = at::stack({mean0, mean1});
  EXPECT_THROW(at::batch_norm_gather_stats_with_counts(whole, means, means, mean0, mean1, 0.1, 1e-5,
                                                       counts.to(at::kLong)),
               c10::Error);
  const auto [mean, invstd] = at::batch_norm_gather_stats_with_counts(
      whole, means, at::stack({invstd0, invstd1}), running[1][0], running[1][1], 0.1, 1e-5, counts);
  const auto [sum, centred, weight_grad, bias_grad] =
      at::batch_norm_backward_reduce(grad, whole, mean, invstd, weight, true, true, false);
  EXPECT_THAT(at::batch_norm_elemt(whole, weight, {}, mean, invstd, 1e-5),
              ranktest::TensorNear(expected));
  EXPECT_THAT(running[1], ranktest::TensorNear(running[0]));
  EXPECT_THAT(weight_grad, ranktest::TensorNear(weight.grad()));
  EXPECT_THROW(
      at::batch_norm_backward_elemt(grad, whole, mean, invstd, weight, sum, centred, counts),
      c10::Error);
  EXPECT_THAT(at::batch_norm_backward_elemt(grad, whole, mean, invstd, weight, sum, centred,
                                            counts.to(at::kInt)),
              ranktest::TensorNear(whole.grad()));
}

// The host never waits, so that nothing is ever known to have ended.
DIST_TEST(Endurance, TheDetectorsMemoryDoesNotGrow, WorldSizes(1), NoGroup()) {
  const at::Tensor weights = at::zeros({8}, at::kCUDA);
  const auto main = c10::cuda::getCurrentCUDAStream();
  const auto heap_after = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      const auto side = c10::cuda::getStreamFromPool();
      cuda_tests::MakeWait(side, main);
      c10::cuda::setCurrentCUDAStream(side);
      const at::Tensor update = weights.slice(0, step % 4).neg();
      c10::cuda::setCurrentCUDAStream(main);
      cuda_tests::MakeWait(main, side);
      weights.slice(0, step % 4).add_(update);
    }
    return mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  const std::size_t early = heap_after(1000);
  EXPECT_LT(heap_after(100'000), early + (64 << 10));
}

}  // namespace
}  // namespace groups
