// Captures and graphs. Each case with a bug expects its failure.

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {
namespace {

cudaGraph_t Captured(cudaStream_t stream, const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

cudaGraphExec_t Instance(cudaGraph_t graph) {
  cudaGraphExec_t executable = nullptr;
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphDestroy(graph));
  return executable;
}

class Graphs : public OneRank {
 protected:
  // A fork to the second stream and a join, with `between` on the first meanwhile.
  cudaGraphExec_t Forked(const std::function<void()>& on_second,
                         const std::function<void()>& between) {
    return Instance(Captured(first, [&] {
      MakeWait(second, first);
      on_second();
      between();
      MakeWait(first, second);
    }));
  }
  void RunTwice(cudaGraphExec_t executable) {
    for (cudaStream_t stream : {first, second}) OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(second));
  }

  int* const data = Ints(8);
  cudaStream_t first = NewStream();
  cudaStream_t second = NewStream();
};
using GraphBug = Graphs;

DIST_TEST_F(Graphs, RunNothingUntilTheyAreLaunchedAndFollowTheLaunchBefore) {
  int amount = 3;
  cudaGraphExec_t executable = Instance(Captured(first, [&] {
    OK(Launch(AddKernel, first, data, 8, 1, amount));
    OK(cudaMemsetAsync(data + 1, 0, sizeof(int), first));
  }));
  amount = 100;
  EXPECT_THAT(OnHost(data, 2), ElementsAre(0, 0));
  RunTwice(executable);
  EXPECT_THAT(OnHost(data, 2), ElementsAre(6, 0));
}

DIST_TEST_F(Graphs, BranchesOnOtherBytesDoNotRace) {
  RunTwice(Forked([&] { OK(cudaMemsetAsync(data, 1, 4, second)); },
                  [&] { OK(cudaMemsetAsync(data + 1, 2, 4, first)); }));
  EXPECT_THAT(OnHost(data, 2), ElementsAre(0x01010101, 0x02020202));
}

DIST_TEST_F(
    GraphBug, BranchesRace, Gpus(2),
    ExpectFailure(
        "^Race: .*the graph's stream [0-9]+ of cuda:0 +writes +cudaMemsetAsync +graph_test.cc")) {
  RunTwice(Forked([&] { cudaMemsetAsync(data, 1, 4, second); },
                  [&] { cudaMemsetAsync(data, 2, 4, first); }));
}

DIST_TEST_F(Graphs, ALaunchFollowsEachBranchOfTheOneBefore) {
  RunTwice(Instance(Captured(first, [&] {
    OK(cudaMemsetAsync(data, 1, 4, first));
    MakeWait(second, first);
    OK(cudaMemsetAsync(data, 0, 4, second));
    MakeWait(first, second);
  })));
  EXPECT_THAT(OnHost(data), ElementsAre(0));
}

DIST_TEST_F(GraphBug, ALaunchRacesWithAnotherStream, ExpectFailure("^Race: .*the graph's stream")) {
  cudaGraphLaunch(Instance(Captured(first, [&] { cudaMemsetAsync(data, 1, 4, first); })), first);
  cudaMemsetAsync(data, 2, 4, second);
}

DIST_TEST_F(GraphBug, ItsMemoryWasFreed,
            ExpectFailure("^Misuse: .*cudaMemsetAsync .*launched after its memory was freed")) {
  cudaGraphExec_t executable =
      Instance(Captured(first, [&] { cudaMemsetAsync(data, 1, 4, first); }));
  cudaFree(data);
  cudaGraphLaunch(executable, first);
}

DIST_TEST_F(GraphBug, ACaptureIsNeverEnded,
            ExpectFailure("^Misuse: .*never ended, so its work never ran")) {
  cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
  cudaMemsetAsync(data, 1, 4, first);
}

DIST_TEST_F(Graphs, ReadPinnedMemoryInTurnAndPageableAtTheLaunch) {
  int pageable = 0;
  for (int* const value : {Pinned(1), &pageable}) {
    cudaGraphExec_t executable = Instance(Captured(first, [&] {
      OK(cudaLaunchHostFunc(first, [](void* own) { ++*static_cast<int*>(own); }, value));
      OK(cudaMemcpyAsync(data, value, sizeof(int), cudaMemcpyHostToDevice, first));
    }));
    std::promise<void> gate;
    *value = 5;
    OK(cudaLaunchHostFunc(first, AwaitGate, &gate));
    OK(cudaGraphLaunch(executable, first));
    gate.set_value();
    OK(cudaStreamSynchronize(first));
    EXPECT_THAT(OnHost(data), ElementsAre(value == &pageable ? 5 : 6));
  }
}

DIST_TEST_F(Graphs, AllocateAndFreeAtEachLaunch) {
  int* own = nullptr;
  cudaGraphExec_t executable = Instance(Captured(first, [&] {
    OK(cudaMallocAsync(&own, sizeof(int), first));
    OK(cudaMemcpyAsync(own, data, sizeof(int), cudaMemcpyDefault, first));
    OK(Launch(AddKernel, first, own, 1, 1, 5));
    OK(cudaMemcpyAsync(data, own, sizeof(int), cudaMemcpyDefault, first));
    OK(cudaFreeAsync(own, first));
  }));
  RunTwice(executable);
  EXPECT_THAT(OnHost(data), ElementsAre(10));
  EXPECT_EQ(cudaMemsetAsync(own, 0, sizeof(int), first), cudaErrorInvalidValue);
  OK(cudaGraphDestroy(Captured(second, [&] {
    EXPECT_EQ(cudaMemsetAsync(own, 0, sizeof(int), first), cudaErrorInvalidValue);
  })));
  OK(cudaGraphExecDestroy(executable));
  cudaMemPool_t pool = nullptr;
  std::uint64_t used = 1;
  OK(cudaDeviceGetMemPool(&pool, 0));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
  EXPECT_EQ(used, 0);
}

DIST_TEST_F(Graphs, AreUpdatedOnlyByOneOfTheSameForm) {
  const auto adding = [&](int amount) {
    return Captured(first, [&] { OK(Launch(AddKernel, first, data, 1, 1, amount)); });
  };
  cudaGraphExec_t executable = Instance(adding(1));
  cudaGraphExecUpdateResultInfo info{};
  OK(cudaGraphExecUpdate(executable, adding(10), &info));
  EXPECT_EQ(cudaGraphExecUpdate(executable, Captured(first, [] {}), &info),
            cudaErrorGraphExecUpdateFailure);
  EXPECT_EQ(info.result, cudaGraphExecUpdateErrorTopologyChanged);
  EXPECT_NE(cudaGraphExecUpdate(
                executable, Captured(first, [&] { cudaMemsetAsync(data, 0, 4, first); }), &info),
            cudaSuccess);
  EXPECT_EQ(info.result, cudaGraphExecUpdateErrorNodeTypeChanged);
  RunTwice(executable);
  EXPECT_THAT(OnHost(data), ElementsAre(20));
}

DIST_TEST_F(Graphs, AreBuiltNodeByNodeInAnyOrder) {
  cudaGraph_t inner = nullptr;
  cudaGraph_t outer = nullptr;
  cudaGraphNode_t set = nullptr;
  cudaGraphNode_t copy = nullptr;
  cudaGraphNode_t child = nullptr;
  cudaMemsetParams fill{data, 0, 70'000, sizeof(int), 2, 1};
  OK(cudaGraphCreate(&inner, 0));
  OK(cudaGraphAddMemcpyNode1D(&copy, inner, nullptr, 0, data + 2, data + 1, sizeof(int),
                              cudaMemcpyDefault));
  OK(cudaGraphAddMemsetNode(&set, inner, nullptr, 0, &fill));
  OK(cudaGraphAddDependencies(inner, &set, &copy, nullptr, 1));
  OK(cudaGraphCreate(&outer, 0));
  OK(cudaGraphAddChildGraphNode(&child, outer, nullptr, 0, inner));
  RunTwice(Instance(outer));
  EXPECT_THAT(OnHost(data, 4), ElementsAre(70'000, 70'000, 70'000, 0));

  cudaGraphExec_t executable = nullptr;
  OK(cudaGraphInstantiate(&executable, inner));
  fill.value = 7;
  OK(cudaGraphExecMemsetNodeSetParams(executable, set, &fill));
  RunTwice(executable);
  EXPECT_THAT(OnHost(data + 2), ElementsAre(7));
  OK(cudaGraphAddDependencies(inner, &copy, &set, nullptr, 1));
  EXPECT_EQ(cudaGraphInstantiate(&executable, inner), cudaErrorInvalidValue);
}

DIST_TEST_F(Graphs, WhatACaptureForbidsGetsItsErrorAndEndsIt) {
  cudaStream_t blocking = NewStream(cudaStreamDefault);
  cudaEvent_t outside = nullptr;
  cudaEvent_t inside = nullptr;
  void* memory = nullptr;
  cudaGraph_t graph = nullptr;
  OK(cudaEventCreate(&outside));
  OK(cudaEventCreate(&inside));
  OK(cudaEventRecord(outside, first));
  const std::vector<std::pair<std::function<cudaError_t()>, cudaError_t>> rules{
      {[&] { return cudaStreamSynchronize(blocking); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaDeviceSynchronize(); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaMalloc(&memory, 4); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaMemset(data, 0, 4); }, cudaErrorStreamCaptureImplicit},
      {[&] { return cudaStreamWaitEvent(blocking, outside); }, cudaErrorStreamCaptureIsolation},
      {[&] { return cudaEventQuery(inside); }, cudaErrorCapturedEvent}};
  for (const auto& [call, error] : rules) {
    OK(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(inside, blocking));
    EXPECT_EQ(call(), error);
    EXPECT_EQ(cudaMemsetAsync(data, 1, 4, blocking), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(cudaStreamEndCapture(blocking, &graph), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(graph, nullptr);
  }
  EXPECT_EQ(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal),
            cudaErrorStreamCaptureUnsupported);

  OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeRelaxed));
  OK(cudaMalloc(&memory, 4));
  MakeWait(second, first);
  OK(cudaMemsetAsync(data, 1, 4, second));
  EXPECT_EQ(cudaStreamEndCapture(first, &graph), cudaErrorStreamCaptureUnjoined);
  OK(cudaStreamSynchronize(second));
  EXPECT_THAT(OnHost(data), ElementsAre(0));
}

DIST_TEST_F(Graphs, OneThreadLaunchesACollectiveGpuByGpu, Gpus(2)) {
  const std::vector<ncclComm_t> comms = AllGpus(2);
  OK(cudaSetDevice(1));
  const std::array values{data, Ints(1, 1)};
  const std::array streams{first, NewStream()};
  for (cudaStream_t stream : streams)
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  OK(ncclGroupStart());
  for (std::size_t i = 0; i < 2; ++i)
    OK(ncclAllReduce(values.at(i), values.at(i), 1, ncclInt, ncclSum, comms[i], streams.at(i)));
  OK(ncclGroupEnd());
  std::array<cudaGraph_t, 2> graphs{};
  for (std::size_t i = 0; i < 2; ++i) OK(cudaStreamEndCapture(streams.at(i), &graphs.at(i)));
  for (std::size_t i = 0; i < 2; ++i) OK(cudaGraphLaunch(Instance(graphs.at(i)), streams.at(i)));
  OK(cudaStreamSynchronize(first));
  EXPECT_THAT(OnHost(data), ElementsAre(1));
}

void SumInGraph(int launches) {
  OK(cudaSetDevice(ranktest::LocalRank()));
  ncclComm_t comm = World();
  int* const value = Ints(1, 1);
  cudaStream_t stream = NewStream();
  cudaGraphExec_t executable = Instance(Captured(
      stream, [&] { OK(ncclAllReduce(value, value, 1, ncclInt, ncclSum, comm, stream)); }));
  for (int i = 0; i < launches; ++i) OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT_THAT(OnHost(value), ElementsAre(1 << launches));
}

DIST_TEST(GraphsOfRanks, EachLaunchIsACollective, WorldSizes(2), NoGroup()) { SumInGraph(3); }

DIST_TEST(GraphsOfRanks, OneLaunchTooManyIsADeadlock, WorldSizes(2), NoGroup(),
          ExpectFailure("^Deadlock: .*graph_test.cc")) {
  SumInGraph(1 + Rank());
}

}  // namespace
}  // namespace cuda_tests
