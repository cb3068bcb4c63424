// Pools, padding, advice, and memory of three dimensions.

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {
namespace {

class Pools : public OneRank {
 protected:
  // Memory of GPU 0's pool, for a launch on GPU 1.
  static int* OfPeersPool(cudaMemPool_t& pool) {
    void* memory = nullptr;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, 0};
    OK(cudaMemPoolCreate(&pool, &properties));
    OK(cudaMallocFromPoolAsync(&memory, 64, pool, nullptr));
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(1));
    return static_cast<int*>(memory);
  }
};

DIST_TEST_F(Pools, AreOpenedToPeersAndCountTheirBytes, Gpus(2)) {
  cudaMemPool_t pool = nullptr;
  int* const memory = OfPeersPool(pool);
  const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, 1}, cudaMemAccessFlagsProtReadWrite};
  OK(cudaMemPoolSetAccess(pool, &access, 1));
  OK(Launch(AddKernel, nullptr, memory, 1, 1, 1));
  OK(cudaFreeAsync(memory, nullptr));
  std::uint64_t bytes = UINT64_MAX;
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes));
  for (const auto& [attribute, expected] :
       {std::pair<cudaMemPoolAttr, std::uint64_t>(cudaMemPoolAttrUsedMemCurrent, 0),
        {cudaMemPoolAttrUsedMemHigh, 64},
        {cudaMemPoolAttrReleaseThreshold, UINT64_MAX}}) {
    OK(cudaMemPoolGetAttribute(pool, attribute, &bytes));
    EXPECT_EQ(bytes, expected);
  }
  OK(cudaMemPoolDestroy(pool));
  EXPECT_EQ(cudaMemPoolTrimTo(pool, 0), cudaErrorInvalidValue);
}

DIST_TEST_F(Pools, PeerAccessDoesNotOpenThem, Gpus(2),
            ExpectFailure("^Misuse: .*cudaMemPoolSetAccess")) {
  cudaMemPool_t pool = nullptr;
  int* const memory = OfPeersPool(pool);
  cudaDeviceEnablePeerAccess(0, 0);
  Launch(AddKernel, nullptr, memory, 1, 1, 1);
}

using Padding = OneRank;

DIST_TEST_F(Padding, AnOverrunIntoItIsNamedAndTheCallGoesOn,
            ExpectFailure("^Misuse: .*16 bytes, which runs past an allocation of 4")) {
  int* const result = Ints(1);
  if (ncclAllReduce(Ints(1, 7), result, sizeof(int), ncclInt, ncclSum, AllGpus(1)[0], nullptr) !=
          ncclSuccess ||
      OnHost(result)[0] != 7)
    std::abort();
}

using Advice = OneRank;

DIST_TEST_F(Advice, NeedsManagedMemory) {
  int* managed = nullptr;
  cudaStream_t stream = NewStream();
  const cudaMemLocation gpu{cudaMemLocationTypeDevice, 0};
  OK(cudaMallocManaged(&managed, 64));
  OK(cudaMemAdvise(managed, 64, cudaMemAdviseSetReadMostly, gpu));
  OK(cudaMemPrefetchAsync(managed, 64, gpu, 0, stream));
  EXPECT_EQ(cudaMemPrefetchAsync(managed, 65, gpu, 0, stream), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemAdvise(Ints(1), 4, cudaMemAdviseSetReadMostly, gpu), cudaErrorInvalidValue);
}

DIST_TEST_F(Advice, TakesTheArgumentsOfCuda12, Gpus(2)) {
  int* managed = nullptr;
  cudaStream_t stream = NewStream();
  OK(cudaMallocManaged(&managed, 64));
  const auto of_cuda12 = reinterpret_cast<cudaError_t (*)(void*, std::size_t, int, cudaStream_t)>(
      reinterpret_cast<void (*)()>(cudaMemPrefetchAsync));
  OK(of_cuda12(managed, 64, 1, stream));
  OK(cudaStreamDestroy(stream));
  EXPECT_EQ(of_cuda12(managed, 64, cudaCpuDeviceId, stream), cudaErrorInvalidResourceHandle);
}

using Slices = OneRank;

DIST_TEST_F(Slices, AreSetAndCopiedByExactBytes) {
  cudaMemcpy3DParms copy{};
  OK(cudaMalloc3D(&copy.srcPtr, {4, 3, 2}));
  OK(cudaMemset3D(copy.srcPtr, 1, {4, 3, 2}));
  OK(cudaDeviceSynchronize());
  OK(cudaMemset3DAsync(copy.srcPtr, 2, {2, 2, 2}, NewStream()));
  std::array<char, 4> host{};
  copy.dstPtr = {host.data(), 2, 2, 1};
  copy.srcPos = {2, 1, 0};
  copy.extent = {2, 1, 2};
  copy.kind = cudaMemcpyDefault;
  OK(cudaMemcpy3D(&copy));
  EXPECT_THAT(host, Each(1));
  OK(cudaDeviceSynchronize());
  copy.srcPos.x = 1;
  OK(cudaMemcpy3D(&copy));
  EXPECT_THAT(host, ElementsAre(2, 1, 2, 1));
  copy.srcPos.y = 3;
  EXPECT_EQ(cudaMemcpy3D(&copy), cudaErrorInvalidValue);
}

}  // namespace
}  // namespace cuda_tests
