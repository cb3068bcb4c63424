// Tensor cores and asynchronous copies: their results, and the bugs in their use.

#include "tests/libraries/cuda/device/tensor_cores.h"

#include <numeric>
#include <random>
#include <span>

#include "tests/libraries/cuda/device/support.h"

namespace cuda_tests {
namespace {

using TensorCores = DeviceCode;

DIST_TEST_F(TensorCores, EqualAPlainLoop) {
  const ProductKernel* kernels = nullptr;
  const auto count = static_cast<std::size_t>(ListProductKernels(&kernels));
  std::mt19937 random(1);
  for (const ProductKernel& one : std::span(kernels, count)) {
    const auto m = static_cast<std::size_t>(one.m);
    const auto n = static_cast<std::size_t>(one.n);
    const auto k = static_cast<std::size_t>(one.k);
    const auto numbers = [&](std::size_t size) {
      std::vector<float> values(size);
      for (float& value : values)
        value = static_cast<float>(std::uniform_int_distribution(one.lowest, one.highest)(random));
      return values;
    };
    const std::vector<float> a = numbers(m * k);
    const std::vector<float> b = numbers(k * n);
    std::vector<float> c = numbers(m * n);
    float* const result = OnGpu(c);
    Start(one.kernel, 32, nullptr, OnGpu(a), OnGpu(b), result);
    for (std::size_t i = 0; i < m * n * k; ++i)
      c[i / k] += a[i / k / n * k + i % k] * b[i % k * n + i / k % n];
    EXPECT_EQ(OnHost(result, m * n), c) << one.name;
  }
}

DIST_TEST_F(TensorCores, NeedTheWholeWarp,
            ExpectFailure("^Misuse: .*without the rest of its warp")) {
  Start(LoadInHalfAWarp, 32, first, OnGpu(std::vector<float>(256)));
}

DIST_TEST_F(TensorCores, StayWithinTheirMemory,
            ExpectFailure("^Misuse: .*of an allocation of 1024 bytes.* at tensor_cores.cu:")) {
  Start(LoadFragment, 32, first, OnGpu(std::vector<float>(256)), 24, OnGpu<float>({0}));
}

using AsyncCopies = DeviceCode;

std::vector<int> Reversed(CopyWait wait) {
  std::vector<int> values(128);
  std::iota(values.rbegin(), values.rend(), 0);
  int* const memory = OnGpu(values);
  Start(ReverseByCopies, 64, nullptr, memory, wait);
  return OnHost(memory, 128);
}

DIST_TEST_F(AsyncCopies, AreAwaitedByGroupsOrOnABarrier) {
  std::vector<int> expected(128);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(Reversed(CopyWait::kRight), expected);
  EXPECT_EQ(Reversed(CopyWait::kOnBarrier), expected);
}

DIST_TEST_F(AsyncCopies, FillWhatTheyDoNotReadWithZeros) {
  int* const two = Ints(2, 21);
  Start(CopyWithZeros, 1, nullptr, two);
  EXPECT_THAT(OnHost(two, 2), ElementsAre(21, 42));
}

constexpr const char* kEarlyUse =
    "^Race: .*shared memory of block .* is used while a copy to it may still run.*a cp.async of "
    "thread.*tensor_cores.cu:";

DIST_TEST_F(AsyncCopies, ABarrierIsNoWait, ExpectFailure(kEarlyUse)) { Reversed(CopyWait::kNone); }
DIST_TEST_F(AsyncCopies, TheLatestGroupIsStillOpen, ExpectFailure(kEarlyUse)) {
  Reversed(CopyWait::kOneGroupTooFew);
}
DIST_TEST_F(AsyncCopies, AnArrivalIsNoWait, ExpectFailure(kEarlyUse)) {
  Reversed(CopyWait::kBarrierIgnored);
}
DIST_TEST_F(AsyncCopies, AWaitIsOnlyForTheThreadsOwn, ExpectFailure("^Race: .*shared memory")) {
  Reversed(CopyWait::kWithoutBarrier);
}

}  // namespace
}  // namespace cuda_tests
