// Rules from the manual of the CUDA runtime. Each case with a bug expects its failure.

#include <cuda_profiler_api.h>

#include <cstring>

#include "tests/libraries/cuda/support.h"

// NVIDIA's CUDA 13 does not have it.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] cudaError_t cudaGetDeviceProperties_v2(void* properties, int gpu);

namespace cuda_tests {
namespace {

class ByTheManual : public testing::Test {
 protected:
  static ranktest::Options DistOptions() { return {ranktest::WorldSizes(1), ranktest::NoGroup()}; }
};
using ByTheManualBug = ByTheManual;
// For what a real GPU cannot run as it is written here.
using OnEmulatedGpus = OneRank;

DIST_TEST_F(OnEmulatedGpus, TheStructsOfCuda12AreNotOverrun) {
  std::array<std::intptr_t, 4> attributes{0, 0, 0, 42};
  int* const memory = Ints(1);
  OK(cudaPointerGetAttributes(reinterpret_cast<cudaPointerAttributes*>(attributes.data()), memory));
  EXPECT_THAT(attributes,
              ElementsAre(cudaMemoryTypeDevice, reinterpret_cast<std::intptr_t>(memory), 0, 42));

  std::array<int, 1032 / 4 + 1> properties{};
  properties.back() = 42;
  OK(cudaGetDeviceProperties_v2(properties.data(), 0));
  for (const auto& [offset, attribute] : {std::pair(348U, cudaDevAttrClockRate),
                                          {360U, cudaDevAttrComputeCapabilityMajor},
                                          {388U, cudaDevAttrMultiProcessorCount},
                                          {624U, cudaDevAttrMaxThreadsPerMultiProcessor},
                                          {696U, cudaDevAttrMaxSharedMemoryPerBlockOptin}}) {
    int value = 0;
    OK(cudaDeviceGetAttribute(&value, attribute, 0));
    EXPECT_GT(value, 0);
    EXPECT_EQ(properties.at(offset / 4), value) << offset;
  }
  EXPECT_EQ(properties.back(), 42);
}

DIST_TEST_F(ByTheManualBug, FreeingMemoryOfAPoolWaitsForNothing,
            ExpectFailure("Race: .*cudaMemsetAsync.*cudaFree")) {
  cudaStream_t stream = NewStream();
  void* memory = nullptr;
  OK(cudaMallocAsync(&memory, 4, stream));
  OK(cudaMemsetAsync(memory, 0, 4, stream));
  OK(cudaFree(memory));
}

DIST_TEST_F(ByTheManual, AfterAWaitItMayBeFreed) {
  cudaStream_t stream = NewStream();
  void* memory = nullptr;
  OK(cudaMallocAsync(&memory, 4, stream));
  OK(cudaMemsetAsync(memory, 0, 4, stream));
  OK(cudaStreamSynchronize(stream));
  OK(cudaFree(memory));
}

DIST_TEST_F(OnEmulatedGpus, ALaunchIsHeldToItsLimitOfSharedMemory) {
  int* values = Ints(1);
  int one = 1;
  std::array<void*, 4> arguments{static_cast<void*>(&values), &one, &one, &one};
  const auto launch = [&](std::size_t shared) {
    return cudaLaunchKernel(AddKernel, 1, 1, arguments.data(), shared, nullptr);
  };
  OK(launch(48 << 10));
  EXPECT_EQ(launch(64 << 10), cudaErrorInvalidValue);
  // NVIDIA's header takes a kernel itself only under nvcc.
  const auto* const kernel = reinterpret_cast<const void*>(AddKernel);
  EXPECT_EQ(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20),
            cudaErrorInvalidValue);
  OK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10));
  OK(launch(64 << 10));
  EXPECT_THAT(OnHost(values), ElementsAre(2));
  int blocks = 0;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, AddKernel, 256, 0));
  EXPECT_EQ(blocks, 8);
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, AddKernel, 256, 64 << 10));
  EXPECT_EQ(blocks, 2);
}

DIST_TEST_F(ByTheManualBug, TheAreasOfACopyMustNotOverlap,
            ExpectFailure("a source and a destination that overlap")) {
  int* const memory = Ints(4);
  cudaMemcpy(memory + 1, memory, 8, cudaMemcpyDeviceToDevice);
}

DIST_TEST_F(ByTheManual, TheyMayInterleave) {
  int* const memory = Ints(4, 7);
  OK(cudaProfilerStart());
  OK(cudaMemset2D(memory, 8, 0, 4, 2));
  EXPECT_THAT(OnHost(memory, 4), ElementsAre(0, 7, 0, 7));
  OK(cudaMemcpy2D(memory, 8, memory + 1, 8, 4, 2, cudaMemcpyDeviceToDevice));
  EXPECT_THAT(OnHost(memory, 4), Each(7));
}

DIST_TEST_F(OnEmulatedGpus, AResetTakesAllOfOneGpu, Gpus(2)) {
  int* const memory = Ints(1);
  cudaStream_t stream = NewStream();
  OK(cudaSetDevice(1));
  const int* const other = Ints(1, 5);
  OK(cudaSetDevice(0));
  OK(cudaDeviceReset());
  EXPECT_EQ(cudaFree(memory), cudaErrorInvalidValue);
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorInvalidResourceHandle);
  EXPECT_THAT(OnHost(other), ElementsAre(5));
}

DIST_TEST_F(OnEmulatedGpus, ManagedMemoryMayExceedTheGpus, GpuMemory(1 << 20)) {
  void* memory = nullptr;
  OK(cudaMallocManaged(&memory, 2 << 20));
  EXPECT_EQ(cudaMalloc(&memory, 2 << 20), cudaErrorMemoryAllocation);
}

DIST_TEST_F(ByTheManual, AnEventForOtherProcessesHasNoTiming) {
  cudaEvent_t event = nullptr;
  EXPECT_EQ(cudaEventCreateWithFlags(&event, cudaEventInterprocess), cudaErrorInvalidValue);
  OK(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
}

DIST_TEST_F(OnEmulatedGpus, AReportNamesStreamsThreadsAndGpus, Gpus(4),
            ExpectFailure("stream 1 of cuda:2 .*, on another thread.*, on the main thread.*stream "
                          "1 of cuda:2 is from support.h")) {
  OK(cudaSetDevice(2));
  int* const memory = Ints(1);
  std::thread([&, stream = NewStream()] { cudaMemsetAsync(memory, 1, 4, stream); }).join();
  cudaMemsetAsync(memory, 2, 4, nullptr);
}

}  // namespace
}  // namespace cuda_tests
