// Bugs in and around kernels. Each case expects its report.

#include "tests/libraries/cuda/device/support.h"

namespace cuda_tests {
namespace {

using KernelBug = DeviceCode;

// The error comes with the next wait, and stays until a reset.
void ExpectLasting(cudaError_t error) {
  if (cudaDeviceSynchronize() != error || cudaGetLastError() != error ||
      cudaFree(nullptr) != error || cudaDeviceReset() != cudaSuccess ||
      cudaDeviceSynchronize() != cudaSuccess)
    std::abort();
}

DIST_TEST_F(
    KernelBug, ReadsWhatAnotherStreamClears,
    ExpectFailure(
        "^Race: .*use 128 bytes.*cudaMemsetAsync.*reads +AddOne +kernels.cu:[0-9]+, launched at")) {
  OK(cudaMemsetAsync(data + 31, 0, 12, first));
  Start(AddOne, 32, second, data, other);
}

DIST_TEST_F(KernelBug, WritesTheSameAgain, ExpectFailure("^Race: .*writes +Fill")) {
  Start(Fill, 32, first, data, 1, 0);
  OnHost(data);
}

DIST_TEST_F(KernelBug, ALaterLaunchWithOtherGapsHidesNothing, ExpectFailure("^Race: ")) {
  Start(Fill, 2, first, data + 1, 2, 1);
  Start(Fill, 32, first, data, 2, 1);
  OnHost(data + 3);
}

DIST_TEST_F(KernelBug, AnAtomicRacesWithAPlainWrite, ExpectFailure("^Race: .*AddAtomically")) {
  OK(cudaMemsetAsync(data, 0, sizeof(int), first));
  Start(AddAtomically, 1, second, data);
}

DIST_TEST_F(KernelBug, AtomicsOrderNothing, ExpectFailure("^Race: .*Fill.*AddOne")) {
  Start(Fill, 32, first, data, 1, 1);
  Start(AddAtomically, 1, first, other);
  Start(AddAtomically, 1, second, other);
  Start(AddOne, 32, second, data, other + 32);
}

DIST_TEST_F(KernelBug, TheHostReadsWhatAStructLeadsTo,
            ExpectFailure("^Race: .*the host uses.*FillSpan")) {
  int* const host = Pinned(4096);
  Start(FillSpan, 32, first, {host + 1, 4095});
  host[0] = *static_cast<volatile int*>(host + 1500);
}

DIST_TEST_F(KernelBug, ReadsPastTheEnd,
            ExpectFailure("^Misuse: .*AddOne .* read 4 bytes at byte 256 of an allocation of 256 "
                          "bytes, in thread .4,0,0. of block .0,0,0. at kernels.cu:")) {
  Start(AddOne, 32, first, data + 60, other);
  ExpectLasting(cudaErrorIllegalAddress);
}

DIST_TEST_F(KernelBug, WritesIntoAnotherAllocation,
            ExpectFailure("^Misuse: .*wrote 4 bytes at byte [0-9]+ of an allocation of 256")) {
  Start(FillAt, 1, first, data, other - data);
}

DIST_TEST_F(KernelBug, IsMisaligned, ExpectFailure("^Misuse: .*no multiple of 4")) {
  Start(FillAt, 1, first, reinterpret_cast<int*>(reinterpret_cast<char*>(data) + 2), 0);
  ExpectLasting(cudaErrorMisalignedAddress);
}

DIST_TEST_F(KernelBug, FollowsAPointerOfTheHosts, ExpectFailure("^Misuse: .*pageable memory")) {
  std::vector<int> host(4);
  Start(FillSpan, 1, first, {host.data(), 4});
}

DIST_TEST_F(KernelBug, FollowsAFreedOne,
            ExpectFailure("^Misuse: .*has been freed.*It was freed at findings_test")) {
  OK(cudaFree(data));
  Start(FillSpan, 1, first, {data, 4});
}

// A graph allocates memory, fills it and perhaps frees it. After its launch, a kernel fills it too.
void FillAfterAGraph(cudaStream_t stream, bool graph_frees) {
  int* own = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cudaMallocAsync(&own, 4 * sizeof(int), stream));
  Start(FillSpan, 1, stream, {own, 4});
  if (graph_frees) {
    OK(cudaFreeAsync(own, stream));
  }
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph, 0));
  OK(cudaGraphLaunch(executable, stream));
  Start(FillSpan, 1, stream, {own, 4});
}

DIST_TEST_F(KernelBug, FollowsOneThatAGraphHasFreed,
            ExpectFailure("^Misuse: .*memory of a graph that has been freed.*allocates it at")) {
  FillAfterAGraph(first, true);
}

DIST_TEST_F(KernelBug, FollowsOneThatAGraphHasLeft) {
  FillAfterAGraph(first, false);
  OK(cudaDeviceSynchronize());
}

DIST_TEST_F(KernelBug, FollowsOneOfAnotherGpu, Gpus(2),
            ExpectFailure("^Misuse: .*memory of another GPU")) {
  OK(cudaSetDevice(1));
  Start(FillSpan, 1, nullptr, {data, 4});
}

DIST_TEST_F(KernelBug, FailsAnAssertion, ExpectFailure("^Misuse: .*failed assert..value == 0.")) {
  Start(ExpectZero, 1, first, Ints(1, 5));
  ExpectLasting(cudaErrorAssert);
}

DIST_TEST_F(KernelBug, LacksABarrier,
            ExpectFailure("^Race: .*shared memory of block.*thread .*kernels.cu:.*__syncthreads")) {
  Start(Reverse, 64, first, data, false);
}

DIST_TEST_F(KernelBug, LacksOneWithinAWarp, ExpectFailure("^Race: .*shared memory")) {
  Start(SumInWarp, 32, first, data, false);
}

DIST_TEST_F(KernelBug, LacksAnAtomic,
            ExpectFailure("^Race: .*two blocks of one launch use byte 0.*another block +writes "
                          "+CountBlocks +kernels.cu:.*of block .1,0,0. +reads.*Use atomics")) {
  int* total = data;
  void* argument = static_cast<void*>(&total);
  OK(cudaLaunchKernel(reinterpret_cast<const void*>(CountBlocks), 2, 32, &argument, 0, first));
}

DIST_TEST_F(KernelBug, OverrunsSharedMemory,
            ExpectFailure("^Misuse: .*at byte 256 of shared memory of 256 bytes")) {
  Start(Reverse, 65, first, Ints(65), true);
}

DIST_TEST_F(KernelBug, HasABarrierInABranch,
            ExpectFailure("^Misuse: .*waited at a barrier while thread .* waited at another")) {
  Start(SyncInBranches, 64, first);
}

DIST_TEST_F(KernelBug, SetsAFlagWithNoFence,
            ExpectFailure("^Race: .*Consume.*Produce|^Race: .*Produce.*Consume")) {
  int* const flag = Ints(1);
  Load(Produce);
  Start(Consume, 32, first, data, flag, other);
  Start(Produce, 32, second, data, flag, false);
}

DIST_TEST_F(
    KernelBug, IsStillRunningWhenItsPartnerIsFirstUsed,
    ExpectFailure(
        "^Deadlock: .*cudaDeviceSynchronize.*CUDA loads [a-z_:]*Produce at its first use")) {
  int* const flag = Ints(1);
  Start(Consume, 32, first, data, flag, other);
  Start(Produce, 32, second, data, flag, true);
  cudaDeviceSynchronize();
}

DIST_TEST_F(
    KernelBug, BlocksTheHostAtItsFilesFirstUse,
    ExpectFailure("^Deadlock: .*in cudaLaunchKernel.*CUDA loads [a-z_:]*Fill at its first use")) {
  std::promise<void> gate;
  OK(cudaLaunchHostFunc(first, AwaitGate, &gate));
  Start(Fill, 32, second, data, 1, 9);
  gate.set_value();
}

DIST_TEST_F(KernelBug, IsNotOrderedByItsLoading, ExpectFailure("^Race: .*Fill")) {
  std::promise<void> gate;
  Load(Produce);
  OK(cudaLaunchHostFunc(first, AwaitGate, &gate));
  OK(cudaMemsetAsync(data, 0, sizeof(int), first));
  Start(Fill, 32, second, data, 1, 9);
  gate.set_value();
  OK(cudaDeviceSynchronize());
}

DIST_TEST_F(
    KernelBug, WaitsForOneThatIsBehindIt,
    ExpectFailure(
        "^Deadlock: .*cudaDeviceSynchronize.*polls at kernels.cu:[0-9]+ and was launched at")) {
  int* const flag = Ints(1);
  Start(Consume, 32, first, data, flag, other);
  Start(Produce, 32, first, data, flag, true);
  cudaDeviceSynchronize();
}

DIST_TEST_F(KernelBug, HasNoPtx,
            ExpectFailure("^Misuse: .*OnlyMachineCode.*-gencode=arch=compute_80,code=compute_80")) {
  if (cudaLaunchKernel(OnlyMachineCode, 1, 1, nullptr) != cudaErrorNoKernelImageForDevice)
    std::abort();
}

}  // namespace
}  // namespace cuda_tests
