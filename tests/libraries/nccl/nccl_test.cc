// Correct uses of NCCL's C interface, and its errors. These pass.

#include <thread>

#include <ranktest/detail/small_float.h>

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {
namespace {

DIST_TEST(Nccl, EachCollectiveCarriesItsValues, WorldSizes(3)) {
  ncclComm_t comm = World();
  const int r = Rank();
  const unsigned first = 10U * static_cast<unsigned>(r);
  const unsigned* const own = OnGpu<unsigned>({first, first + 1, first + 2});
  auto* const out = OnGpu<unsigned>({0, 0, 0});
  const auto expect = [&](ncclResult_t result, const std::vector<int>& values) {
    OK(result);
    EXPECT_THAT(OnHost(out, values.size()), testing::ElementsAreArray(values));
  };
  expect(ncclAllReduce(own, out, 3, ncclUint32, ncclSum, comm, nullptr), {30, 33, 36});
  expect(ncclBroadcast(r == 1 ? own : nullptr, out, 3, ncclUint32, 1, comm, nullptr), {10, 11, 12});
  expect(ncclReduce(own, out, 1, ncclUint32, ncclMax, 2, comm, nullptr), {r == 2 ? 20 : 10});
  expect(ncclBcast(out, 1, ncclUint32, 2, comm, nullptr), {20});
  expect(ncclAllGather(own, out, 1, ncclUint32, comm, nullptr), {0, 10, 20});
  expect(ncclReduceScatter(own, out, 1, ncclUint32, ncclSum, comm, nullptr), {30 + 3 * r});
  expect(ncclAlltoAll(own, out, 1, ncclUint32, comm, nullptr), {r, 10 + r, 20 + r});
  expect(ncclGather(own + 2, r == 0 ? out : nullptr, 1, ncclUint32, 0, comm, nullptr),
         {r == 0 ? 2 : r, r == 0 ? 12 : 10 + r});
  expect(ncclScatter(own, out, 1, ncclUint32, 1, comm, nullptr), {10 + r});
  // In place.
  OK(cudaMemcpy(out + r, own, 4, cudaMemcpyDefault));
  expect(ncclAllGather(out + r, out, 1, ncclUint32, comm, nullptr), {0, 10, 20});
  OK(ncclReduceScatter(out, out + r, 1, ncclUint32, ncclSum, comm, nullptr));
  EXPECT_THAT(OnHost(out + r), ElementsAre(30 * r));
  EXPECT_THAT(OnHost(own), ElementsAre(10 * r));
  OK(ncclAllReduce(nullptr, nullptr, 0, ncclInt, ncclSum, comm, nullptr));
  OK(ncclCommDestroy(comm));
}

// Rank 0 has 2 and rank 1 has 4.
template <typename T>
void ExpectEachOperator(ncclComm_t comm, ncclDataType_t type) {
  const auto of = [](int value) { return static_cast<T>(static_cast<float>(value)); };
  const T* const own = OnGpu<T>({of(2 + 2 * Rank())});
  T* const out = OnGpu<T>({of(0)});
  T two = of(2);
  ncclRedOp_t from_host = ncclSum;
  ncclRedOp_t from_gpu = ncclSum;
  OK(ncclRedOpCreatePreMulSum(&from_host, &two, type, ncclScalarHostImmediate, comm));
  OK(ncclRedOpCreatePreMulSum(&from_gpu, OnGpu<T>({of(4)}), type, ncclScalarDevice, comm));
  const std::vector<std::pair<ncclRedOp_t, float>> results{
      {ncclSum, 6}, {ncclProd, 8},   {ncclMax, 4},  {ncclMin, 2},
      {ncclAvg, 3}, {from_host, 12}, {from_gpu, 24}};
  for (const auto& [op, expected] : results) {
    OK(ncclAllReduce(own, out, 1, type, op, comm, nullptr));
    EXPECT_EQ(static_cast<float>(OnHost(out)[0]), expected) << "type " << type << ", op " << op;
  }
  OK(ncclRedOpDestroy(from_host, comm));
  EXPECT_EQ(ncclAllReduce(own, out, 1, type, from_host, comm, nullptr), ncclInvalidArgument);
}

DIST_TEST(Nccl, EachTypeHasEachOperator) {
  ncclComm_t comm = World();
  ExpectEachOperator<std::int8_t>(comm, ncclInt8);
  ExpectEachOperator<std::uint8_t>(comm, ncclUint8);
  ExpectEachOperator<std::int32_t>(comm, ncclInt32);
  ExpectEachOperator<std::uint32_t>(comm, ncclUint32);
  ExpectEachOperator<std::int64_t>(comm, ncclInt64);
  ExpectEachOperator<std::uint64_t>(comm, ncclUint64);
  ExpectEachOperator<half>(comm, ncclHalf);
  ExpectEachOperator<float>(comm, ncclFloat);
  ExpectEachOperator<double>(comm, ncclDouble);
  ExpectEachOperator<nv_bfloat16>(comm, ncclBfloat16);
  ExpectEachOperator<ranktest::detail::Float8E4m3>(comm, ncclFloat8e4m3);
  ExpectEachOperator<ranktest::detail::Float8E5m2>(comm, ncclFloat8e5m2);

  constexpr std::uint64_t kTop = std::uint64_t{1} << 63;
  const std::uint64_t* const own = OnGpu<std::uint64_t>({Rank() == 0 ? kTop : 2});
  auto* const out = OnGpu<std::uint64_t>({0});
  for (const auto& [op, expected] :
       {std::pair(ncclMax, kTop), {ncclMin, 2}, {ncclAvg, kTop / 2 + 1}}) {
    OK(ncclAllReduce(own, out, 1, ncclUint64, op, comm, nullptr));
    EXPECT_THAT(OnHost(out), ElementsAre(expected));
  }
}

DIST_TEST(Nccl, AGroupSendsToAllAndToItself, WorldSizes(3)) {
  ncclComm_t comm = World();
  const int* const own = Ints(1, Rank());
  int* const all = Pinned(3);
  cudaStream_t stream = NewStream();
  OK(ncclGroupStart());
  for (int peer = 0; peer < 3; ++peer) {
    OK(ncclGroupStart());
    OK(ncclSend(own, 1, ncclInt, peer, comm, stream));
    OK(ncclSend(nullptr, 0, ncclInt, peer, comm, stream));
    OK(ncclGroupEnd());
    OK(ncclRecv(all + peer, 1, ncclInt, peer, comm, NewStream()));
    OK(ncclRecv(nullptr, 0, ncclInt, peer, comm, stream));
  }
  OK(ncclGroupEnd());
  OK(cudaStreamSynchronize(stream));
  EXPECT_THAT(std::vector(all, all + 3), ElementsAre(0, 1, 2));
}

DIST_TEST(Nccl, TheHostGoesOnWhileCallsAndCopiesWait) {
  ncclComm_t comm = ConnectedWorld();
  int* memory = nullptr;
  int* const result = Pinned(1);
  cudaStream_t stream = NewStream();
  const int one = 1;
  if (Rank() == 1) ranktest::Barrier();
  OK(cudaMallocAsync(&memory, 4, stream));
  OK(cudaMemcpyAsync(memory, &one, 4, cudaMemcpyDefault, stream));
  OK(ncclAllReduce(memory, memory, 1, ncclInt, ncclSum, comm, stream));
  OK(cudaMemcpyAsync(result, memory, 4, cudaMemcpyDefault, stream));
  OK(cudaFreeAsync(memory, stream));
  if (Rank() == 0) {
    EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
    ranktest::Barrier();
  }
  while (cudaStreamQuery(stream) == cudaErrorNotReady) std::this_thread::yield();
  EXPECT_EQ(*result, 2);
}

DIST_TEST(Nccl, SplitsByColorAndKey, WorldSizes(4)) {
  ncclComm_t part = nullptr;
  OK(ncclCommSplit(World(), Rank() == 3 ? NCCL_SPLIT_NOCOLOR : Rank() % 2, -Rank(), &part,
                   nullptr));
  ASSERT_EQ(part == nullptr, Rank() == 3);
  if (part == nullptr) return;
  int size = 0;
  OK(ncclCommCount(part, &size));
  ASSERT_EQ(size, 2 - Rank() % 2);
  int* const all = Ints(2);
  OK(ncclAllGather(Ints(1, Rank()), all, 1, ncclInt, part, nullptr));
  EXPECT_THAT(OnHost(all, 2), ElementsAre(Rank() == 1 ? 1 : 2, 0));
}

DIST_TEST(Nccl, EachRankBringsTwoMembers, NoGroup(), Gpus(2)) {
  const ncclUniqueId id = SharedId();
  std::array<ncclComm_t, 2> comms{};
  std::array<int*, 2> values{};
  OK(ncclGroupStart());
  for (const int i : {0, 1}) {
    OK(cudaSetDevice(2 * Rank() + i));
    values.at(i) = Ints(1, 2 * Rank() + i);
    OK(ncclCommInitRank(&comms.at(i), 4, id, 2 * i + Rank()));
  }
  OK(ncclGroupEnd());
  OK(ncclGroupStart());
  for (const int i : {0, 1})
    OK(ncclAllReduce(values.at(i), values.at(i), 1, ncclInt, ncclSum, comms.at(i), nullptr));
  OK(ncclGroupEnd());
  EXPECT_THAT(OnHost(values[1]), ElementsAre(6));
}

class Threads : public OneRank {};

// Each writes to its neighbour's GPU, and a collective is all that orders that.
DIST_TEST_F(Threads, EachDrivesOneGpu, Gpus(4)) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  std::array<int*, 4> inboxes{};
  for (int gpu = 0; gpu < 4; ++gpu) {
    OK(cudaSetDevice(gpu));
    inboxes.at(gpu) = Ints(1);
  }
  std::vector<std::jthread> threads;
  for (int gpu = 0; gpu < 4; ++gpu) {
    threads.emplace_back([&, gpu] {
      OK(cudaSetDevice(gpu));
      ncclComm_t comm = nullptr;
      OK(ncclCommInitRank(&comm, 4, id, gpu));
      int* const own = Ints(2, gpu);
      void* registration = nullptr;
      OK(ncclCommRegister(comm, own, 8, &registration));
      OK(cudaMemcpyAsync(inboxes.at((gpu + 1) % 4), own, 4, cudaMemcpyDefault));
      OK(ncclAllReduce(own + 1, own + 1, 1, ncclInt, ncclSum, comm, nullptr));
      EXPECT_THAT(OnHost(inboxes.at(gpu)), ElementsAre((gpu + 3) % 4));
      EXPECT_THAT(OnHost(own + 1), ElementsAre(6));
      OK(ncclCommDeregister(comm, registration));
      OK(ncclCommFinalize(comm));
      OK(ncclCommDestroy(comm));
    });
  }
}

DIST_TEST(Nccl, ACommunicatorThatDoesNotBlockIsPolled) {
  const ncclUniqueId id = SharedId();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  ncclResult_t state = ncclSuccess;
  if (Rank() == 1) ranktest::Barrier();
  EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, id, Rank(), &config), ncclInProgress);
  if (Rank() == 0) {
    OK(ncclCommGetAsyncError(comm, &state));
    EXPECT_EQ(state, ncclInProgress);
    ranktest::Barrier();
  }
  do {
    OK(ncclCommGetAsyncError(comm, &state));
  } while (state == ncclInProgress);
  OK(state);
}

DIST_TEST(Nccl, BadArgumentsGetTheRealCodes, WorldSizes(1)) {
  ncclComm_t comm = World();
  int* const memory = Ints(1);
  EXPECT_EQ(ncclBcast(memory, 1, ncclInt, 1, comm, nullptr), ncclInvalidArgument);
  EXPECT_THAT(ncclGetLastError(comm), testing::HasSubstr("root"));
  EXPECT_EQ(ncclBcast(memory, 1, ncclNumTypes, 0, comm, nullptr), ncclInvalidArgument);
  EXPECT_EQ(ncclBcast(memory, 1, ncclInt, 0, nullptr, nullptr), ncclInvalidArgument);
  EXPECT_EQ(ncclSend(memory, 1, ncclInt, 0, comm, nullptr), ncclInvalidUsage);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  OK(ncclGroupStart());
  EXPECT_EQ(ncclRecv(memory, 1, ncclInt, -1, comm, nullptr), ncclInvalidArgument);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
  ncclComm_t other = nullptr;
  EXPECT_EQ(ncclCommInitRank(&other, 1, SharedId(), 1), ncclInvalidArgument);
  EXPECT_EQ(ncclCommInitRank(&other, 1, {}, 0), ncclInternalError);
  OK(ncclBcast(memory, 1, ncclInt, 0, comm, nullptr));
  OK(ncclCommDestroy(comm));
}

DIST_TEST(Nccl, TwoMembersOnOneGpuBothGetTheError, NoGroup()) {
  AdmitToSharingGpus();
  ncclComm_t comm = nullptr;
  EXPECT_EQ(ncclCommInitRank(&comm, 2, SharedId(), Rank()), ncclInvalidUsage);
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("Duplicate GPU"));
}

DIST_TEST(Nccl, ACallThatNobodyJoinsIsAborted) {
  ncclComm_t comm = ConnectedWorld();
  int* const memory = Ints(1);
  if (Rank() == 0) {
    OK(ncclAllReduce(memory, memory, 1, ncclInt, ncclSum, comm, nullptr));
  }
  ranktest::Barrier();
  OK(ncclCommAbort(comm));
  OK(cudaDeviceSynchronize());
  ranktest::Barrier();
}

DIST_TEST(Nccl, SurvivorsSeeTheErrorAndShrink, WorldSizes(3), KillRank(2, AtCall(4))) {
  ncclComm_t comm = World();
  int* const memory = Ints(1, 1);
  OK(ncclAllReduce(memory, Ints(1), 1, ncclInt, ncclSum, comm, nullptr));
  ncclResult_t error = ncclSuccess;
  while (error == ncclSuccess) {
    ASSERT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
    OK(ncclCommGetAsyncError(comm, &error));
  }
  EXPECT_EQ(error, ncclRemoteError);
  int lost = 2;
  ncclComm_t survivors = nullptr;
  OK(ncclCommShrink(comm, &lost, 1, &survivors, nullptr, NCCL_SHRINK_ABORT));
  OK(ncclAllReduce(memory, memory, 1, ncclInt, ncclSum, survivors, nullptr));
  EXPECT_THAT(OnHost(memory), ElementsAre(2));
}

}  // namespace
}  // namespace cuda_tests
