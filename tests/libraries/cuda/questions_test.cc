// What a program asks of the driver and of NVML, and what it tells NVTX.

#include <cuda.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExtCudaRt.h>

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {
namespace {

using Questions = OneRank;

DIST_TEST_F(Questions, TheDriverAgreesWithTheRuntimeAndDeniesWhatIsNotEmulated, Gpus(4)) {
  int value = 0;
  std::array<char, 64> name{};
  cudaDeviceProp properties{};
  OK(cuInit(0));
  OK(cuDeviceGetCount(&value));
  EXPECT_EQ(value, 4);
  OK(cudaGetDeviceProperties(&properties, 3));
  OK(cuDeviceGetName(name.data(), name.size(), 3));
  EXPECT_STREQ(name.data(), properties.name);
  OK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 3));
  EXPECT_EQ(value, properties.multiProcessorCount);
  OK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 3));
  EXPECT_EQ(value, 0);
  const char* text = nullptr;
  OK(cuGetErrorName(cuDeviceGet(&value, 4), &text));
  EXPECT_STREQ(text, "CUDA_ERROR_INVALID_DEVICE");
  OK(cudaGetLastError());

  void* function = nullptr;
  OK(cudaGetDriverEntryPointByVersion("cuDeviceTotalMem", &function, 12000, cudaEnableDefault));
  EXPECT_EQ(function, reinterpret_cast<void*>(cuDeviceTotalMem));
}

template <typename... Arguments>
int Nvml(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(
      dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), name))(arguments...);
}

DIST_TEST_F(Questions, NvmlSeesHiddenGpusToo, Gpus(4)) {
  int count = 0;
  void* device = nullptr;
  std::array<char, 32> bus{};
  std::array<std::uint64_t, 3> memory{};
  OK(Nvml("nvmlInit_v2"));
  setenv("CUDA_VISIBLE_DEVICES", "2", 1);
  Ints(256);
  OK(Nvml("nvmlDeviceGetCount_v2", &count));
  EXPECT_EQ(count, 4);
  OK(cudaDeviceGetPCIBusId(bus.data(), bus.size(), 0));
  OK(Nvml("nvmlDeviceGetHandleByPciBusId_v2", bus.data(), &device));
  OK(Nvml("nvmlDeviceGetIndex", device, &count));
  EXPECT_EQ(count, 2);
  OK(Nvml("nvmlDeviceGetMemoryInfo", device, &memory));
  EXPECT_EQ(memory[2], 1024);
  EXPECT_EQ(Nvml("nvmlDeviceGetNvLinkState", device, 0, &count), 3);
}

using Nvtx = OneRank;

DIST_TEST_F(Nvtx, NamesStreamsAndRangesInAReport, Gpus(2),
            ExpectFailure("upload of cuda:0 +writes +cudaMemsetAsync +questions_test.cc:[0-9]+, in "
                          "\"step > load\"\n.*, in \"step\"\n")) {
  int* const data = Ints(1);
  cudaStream_t stream = NewStream();
  nvtxNameCudaStreamA(stream, "upload");
  nvtxRangePushA("step");
  nvtxRangePushA("load");
  cudaMemsetAsync(data, 0, 4, stream);
  nvtxRangePop();
  cudaMemset(data, 0, 4);
  nvtxRangePop();
}

}  // namespace
}  // namespace cuda_tests
