// Correct programs with kernels. Many look like a bug of findings_test.cc.

#include <dlfcn.h>

#include <cstring>

#include "tests/libraries/cuda/device/support.h"

namespace cuda_tests {
namespace {

#ifdef LIBRARIES
class Library : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Built, Library, testing::ValuesIn(std::vector<const char*>{LIBRARIES}),
                         [](const auto& info) { return info.param; });

void RunProgramsOf(const std::string& name) {
  static int checks = 0;
  void* const library = dlopen((LIBRARY_DIR "/" + name + ".so").c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  using Tell = void (*)(const char*);
  reinterpret_cast<void (*)(Tell)>(dlsym(library, "RunPrograms"))([](const char* failed) {
    ++checks;
    EXPECT_STREQ(failed, nullptr);
  });
  EXPECT_GT(checks, 3);
}

DIST_TEST_P(Library, RunsItsPrograms, WorldSizes(1), NoGroup(), Gpus(2)) {
  RunProgramsOf(GetParam());
}

// The rank is forked from a process that has changed them.
TEST(Variables, AreChangedOutsideRanks) { RunProgramsOf("lines"); }
DIST_TEST(Variables, AreAsNewInEachCase, WorldSizes(1), NoGroup()) { RunProgramsOf("lines"); }
#endif

DIST_TEST_F(DeviceCode, Prints) {
  char* const name = OnGpu<char>({'h', 'i', '\0'});
  testing::internal::CaptureStdout();
  Start(Greet, 2, first, name);
  OK(cudaDeviceSynchronize());
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            "hi   0 1.5 10000000000%\nhi   1 1.5 10000000000%\n");
}

DIST_TEST_F(DeviceCode, TellsOfItself) {
  cudaFuncAttributes attributes{};
  OK(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(Reverse)));
  EXPECT_EQ(attributes.sharedSizeBytes, 256);
  EXPECT_EQ(attributes.ptxVersion, 75);
  EXPECT_EQ(attributes.maxDynamicSharedSizeBytes, (48 << 10) - 256);
}

DIST_TEST_F(DeviceCode, TheGpuTellsWhatKernelsMayDo) {
  int cooperates = 0;
  std::size_t heap = 0;
  OK(cudaDeviceGetAttribute(&cooperates, cudaDevAttrCooperativeLaunch, 0));
  EXPECT_EQ(cooperates, 1);
  OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20));
  OK(cudaDeviceGetLimit(&heap, cudaLimitMallocHeapSize));
  EXPECT_EQ(heap, 64 << 20);
}

DIST_TEST_F(DeviceCode, TheHeapHasItsLimitInAll) {
  for (int* const count : {data, data + 1}) Start(ExhaustHeap, 1, first, count);
  OK(cudaDeviceSynchronize());
  EXPECT_THAT(OnHost(data, 2), testing::Each(testing::AllOf(testing::Ge(4), testing::Le(8))));
}

DIST_TEST_F(DeviceCode, InterleavedElementsAndAtomicsDoNotRace) {
  Start(Fill, 32, first, data, 2, 5);
  Start(Fill, 32, second, data + 1, 2, 6);
  for (cudaStream_t stream : {first, second}) Start(AddAtomically, 40, stream, other);
  OK(cudaDeviceSynchronize());
  EXPECT_THAT(OnHost(data + 61, 3), ElementsAre(6, 5, 6));
  EXPECT_THAT(OnHost(other), ElementsAre(80));
}

DIST_TEST_F(DeviceCode, NorDoesWhatAKernelLeaves) {
  int* const host = Pinned(2048);
  host[1500] = 3;
  Start(AddOne, 32, first, data, other);
  OK(cudaMemsetAsync(data + 32, 1, 128, second));
  Start(FillSpan, 32, first, {host, 1500});
  EXPECT_EQ(host[1500], 3);
  OK(cudaDeviceSynchronize());
  EXPECT_EQ(host[1499], 1);
}

DIST_TEST_F(DeviceCode, APointerMayLieBeforeItsMemory) {
  // It points into the allocation before, or between the two.
  Start(FillAt, 1, nullptr, data + 1, other - (data + 1));
  EXPECT_THAT(OnHost(other), ElementsAre(1));
}

DIST_TEST_F(DeviceCode, BarriersOrderSharedMemory) {
  Start(Fill, 32, nullptr, data, 1, 2);
  Start(Reverse, 64, nullptr, data, true);
  Start(SumInWarp, 32, nullptr, data + 32, true);
  EXPECT_THAT(OnHost(data + 31, 2), ElementsAre(0, 64));
}

DIST_TEST_F(DeviceCode, AFlagOrdersTwoStreamsWhicheverComesFirst) {
  int* const flags = Ints(2);
  Load(Produce);
  Start(Consume, 32, first, data, flags, other);
  Start(Produce, 32, second, data, flags, true);
  Start(Produce, 32, second, data + 32, flags + 1, true);
  Start(Consume, 32, first, data + 32, flags + 1, other + 32);
  OK(cudaDeviceSynchronize());
  EXPECT_THAT(OnHost(other, 64), Each(7));
}

DIST_TEST(Loading, WaitsForNothingIfItIsEager, WorldSizes(1), NoGroup()) {
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  int* const memory = Ints(65);
  Start(Consume, 32, NewStream(), memory, memory + 64, memory + 32);
  Start(Produce, 32, NewStream(), memory, memory + 64, true);
  OK(cudaDeviceSynchronize());
  EXPECT_THAT(OnHost(memory + 32, 32), Each(7));
}

DIST_TEST_F(DeviceCode, AFirstLaunchFromALoadedFileDoesNotBlockTheHost) {
  std::promise<void> gate;
  Load(Produce);
  OK(cudaLaunchHostFunc(first, AwaitGate, &gate));
  Start(Fill, 32, second, data, 1, 9);
  gate.set_value();
  OK(cudaDeviceSynchronize());
  EXPECT_THAT(OnHost(data, 32), Each(9));
}

DIST_TEST_F(DeviceCode, ACopyMaySetTheFlag) {
  int* const flag = Ints(1);
  Load(Fill);
  Start(Consume, 32, first, data, flag, other);
  Start(Fill, 32, second, data, 1, 9);
  OK(cudaMemsetAsync(flag, 1, sizeof(int), second));
  OK(cudaStreamSynchronize(first));
  EXPECT_THAT(OnHost(other, 32), Each(9));
}

DIST_TEST_F(DeviceCode, AKernelServesTheHost) {
  int* const value = Pinned(1);
  volatile int* const flags = Pinned(2);
  flags[0] = 0;
  flags[1] = 0;
  Start(Serve, 1, first, flags, flags + 1, value, 3);
  for (int round = 1; round <= 3; ++round) {
    *value = 10 * round;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    flags[0] = round;
    while (flags[1] != round) continue;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    EXPECT_EQ(*value, 20 * round);
  }
}

DIST_TEST_F(DeviceCode, KernelsOfTwoGpusMeet, Gpus(2)) {
  if (cudaSetDevice(1) != cudaSuccess) GTEST_SKIP() << "it needs two GPUs";
  const std::array flags{data, Ints(1)};
  for (const int gpu : {1, 0}) {
    OK(cudaSetDevice(gpu));
    OK(cudaDeviceEnablePeerAccess(1 - gpu, 0));
    Start(Meet, 1, nullptr, flags.at(gpu), flags.at(1 - gpu));
  }
  OK(cudaDeviceSynchronize());
}

DIST_TEST(DeviceCodeOnRanks, WaitsBehindACollectiveOnMemoryThatIsFreedInStreamOrder) {
  ncclComm_t comm = ConnectedWorld();
  int* const result = Ints(1);
  int* memory = nullptr;
  if (Rank() == 1) ranktest::Barrier();
  OK(cudaMallocAsync(&memory, sizeof(int), nullptr));
  Start(Fill, 1, nullptr, memory, 1, 4);
  OK(ncclAllReduce(memory, memory, 1, ncclInt, ncclSum, comm, nullptr));
  Start(AddOne, 1, nullptr, memory, result);
  OK(cudaFreeAsync(memory, nullptr));
  if (Rank() == 0) ranktest::Barrier();
  EXPECT_THAT(OnHost(result), ElementsAre(9));
}

}  // namespace
}  // namespace cuda_tests
