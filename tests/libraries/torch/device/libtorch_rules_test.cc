// What libtorch's allocators, its NCCL backend and its ops do on a GPU. Each case with a bug
// expects its failure, and has a correct twin.

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAConfig.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/cuda/CUDAGuard.h>
#include <ranktest/detail/backend_adapter.h>
#include <ranktest/torch.h>
#include <torch/csrc/autograd/functions/comm.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "tests/libraries/torch/device/nccl_backend.h"

namespace libtorch_rules {
namespace {

using c10::cuda::CUDAStream;
using c10::cuda::CUDAStreamGuard;
using ranktest::Group;
using ranktest::Rank;
using ranktest::TensorEq;
using Tensors = std::vector<at::Tensor>;

constexpr bool kHasLanesForPairs = RANKTEST_TORCH_VERSION < 216;

at::Tensor Ones(std::int64_t count = 4) { return at::ones({count}, at::kCUDA); }
at::Tensor PinnedZeros() { return at::zeros({4}, at::TensorOptions().pinned_memory(true)); }
at::Tensor Index(std::int64_t value) {
  return at::full({1}, value, at::device(at::kCUDA).dtype(at::kLong));
}
float First(const at::Tensor& tensor) { return tensor.flatten()[0].item<float>(); }

template <typename Backend>
auto StartSum(Backend& group, const at::Tensor& tensor, bool async = true) {
  Tensors list{tensor};
  c10d::AllreduceOptions options;
  options.asyncOp = async;
  return group.allreduce(list, options);
}

template <typename Backend>
auto PassOn(Backend& group, const at::Tensor& tensor) {
  Tensors list{tensor};
  return Rank() == 0 ? group.send(list, 1, 0) : group.recv(list, 0, 0);
}

// It follows all that the current stream has so far.
CUDAStream SideStream() {
  const CUDAStream side = c10::cuda::getStreamFromPool();
  at::cuda::CUDAEvent event;
  event.record();
  event.block(side);
  return side;
}

// ---- The allocators ----

// The default stream's tensor is used on another, and freed. Then the default stream allocates.
void UseAsideAndFree(const std::function<void(const at::Tensor&)>& use) {
  {
    const at::Tensor tensor = Ones();
    const CUDAStreamGuard guard(SideStream());
    use(tensor);
  }
  Ones();
}

DIST_TEST(HeldBug, UntilTheWaitOnly,
          ExpectFailure("Race: .*the stream that has waited for the allreduce")) {
  UseAsideAndFree([](const at::Tensor& tensor) { StartSum(*Group(), tensor)->wait(); });
}

DIST_TEST(HeldBug, NotAtAllByABlockingCall, ExpectFailure("Race: .*was freed")) {
  UseAsideAndFree([](const at::Tensor& tensor) { StartSum(*Group(), tensor, false); });
}

DIST_TEST(Held, ByARecordedStreamASendOrTheWatchdog) {
  UseAsideAndFree([](const at::Tensor& tensor) {
    StartSum(*Group(), tensor)->wait();
    tensor.record_stream(c10::cuda::getCurrentCUDAStream());
  });
  UseAsideAndFree([](const at::Tensor& tensor) { PassOn(*Group(), tensor)->wait(); });
  UseAsideAndFree([](const at::Tensor& tensor) { StartSum(*Group(), tensor); });
}

DIST_TEST(Held, AnInputCountsAsAllocated) {
  const auto allocated = [] {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(ranktest::Device().index())
        .requested_bytes[0]
        .current;
  };
  at::Tensor all = Ones(8);
  at::Tensor own = Ones();
  const auto work = Group()->_allgather_base(all, own);
  own.reset();
  EXPECT_EQ(allocated(), 48);
  work->wait();
  EXPECT_EQ(allocated(), 32);
}

void FillANewTensorAside(std::int64_t freed, bool waits) {
  Ones(freed).mul_(2);
  const at::Tensor fresh = at::empty({4}, at::kCUDA);
  const CUDAStreamGuard guard(waits ? SideStream() : c10::cuda::getStreamFromPool());
  fresh.fill_(3);
  c10::cuda::device_synchronize();
}

DIST_TEST(RecycledBug, MemoryMayStillBeInUseAtHome, WorldSizes(1),
          ExpectFailure("may get the memory of a freed tensor.*aten::mul_ ")) {
  FillANewTensorAside(4, false);
}

DIST_TEST(Recycled, NotAfterAWaitOrFromTheOtherPool, WorldSizes(1)) {
  FillANewTensorAside(4, true);
  FillANewTensorAside(1 << 20, false);
}

DIST_TEST(RecycledBug, PinnedMemoryUnderARawCopy, WorldSizes(1),
          ExpectFailure("Keep the pinned tensor")) {
  cudaMemcpyAsync(Ones().data_ptr(), PinnedZeros().data_ptr(), 16, cudaMemcpyHostToDevice, nullptr);
  PinnedZeros();
}

DIST_TEST(Recycled, NotUnderACopyThatTheAllocatorKnowsOf, WorldSizes(1)) {
  const at::Tensor target = Ones().copy_(PinnedZeros(), true);
  at::HostAllocator& allocator = *at::getHostAllocator(at::kCUDA);
  {
    const at::DataPtr block = allocator.allocate(16);
    EXPECT_TRUE(at::from_blob(block.get(), {4}).is_pinned());
    cudaMemcpyAsync(target.data_ptr(), block.get(), 16, cudaMemcpyHostToDevice, nullptr);
    EXPECT_TRUE(allocator.record_event(block.get(), block.get_context(),
                                       c10::cuda::getCurrentCUDAStream()));
  }
  PinnedZeros();
}

// ---- The backend ----

DIST_TEST(InABatchBug, WorkAfterACallIsNotWaitedFor,
          ExpectFailure("Race: .*aten::mul_.*Each call of a batch")) {
  const at::Tensor tensor = Ones();
  Group()->startCoalescing(at::kCUDA);
  PassOn(*Group(), tensor);
  tensor.mul_(2);
  Group()->endCoalescing(at::kCUDA)->wait();
}

DIST_TEST(InABatch, TheStreamOfEachCallIs) {
  at::Tensor tensor;
  Group()->startCoalescing(at::kCUDA);
  {
    const CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
    tensor = Ones().mul_(5 - Rank());
    PassOn(*Group(), tensor);
  }
  Group()->endCoalescing(at::kCUDA)->wait();
  EXPECT_EQ(First(tensor), 5);
}

using NcclGroup = c10::intrusive_ptr<NcclBackend>;
NcclGroup NewNccl(const std::string& name, int size = 2, const NcclGroup& parent = {},
                  int color = 0) {
  const auto options = NcclBackend::Options::create();
  options->split_from = parent;
  options->split_color = color;
  return c10::make_intrusive<NcclBackend>(
      c10::make_intrusive<c10d::PrefixStore>(name, ranktest::Store()), Rank(), size, options);
}

void SendASumAtOnce(bool connects) {
  const NcclGroup group = NewNccl("own");
  EXPECT_FALSE(group->isInitialized());
  if (connects) group->eagerConnectSingleDevice(ranktest::Device());
  EXPECT_EQ(group->isInitialized(), connects);
  const at::Tensor tensor = Ones();
  const auto sum = StartSum(*group, tensor);
  PassOn(*group, tensor)->wait();
  sum->wait();
}

DIST_TEST(EagerConnection, PutsTransfersBehindCollectives) { SendASumAtOnce(true); }

DIST_TEST(EagerConnectionBug, WithoutItTheyRace,
          kHasLanesForPairs ? ExpectFailure("Race: ") : ranktest::Options()) {
  SendASumAtOnce(false);
}

DIST_TEST(EagerConnectionBug, WaitsForAllMembers,
          ExpectFailure("Deadlock: .*eagerConnectSingleDevice for member 1")) {
  const NcclGroup group = NewNccl("own");
  if (Rank() == 0) group->eagerConnectSingleDevice(ranktest::Device());
  ranktest::Barrier();
}

void SplitOffRankZero(bool others_join) {
  const NcclGroup world = NewNccl("world");
  StartSum(*world, Ones())->wait();
  if (Rank() == 0) StartSum(*NewNccl("part", 1, world), Ones())->wait();
  if (Rank() == 1 && others_join) world->performNocolorSplit(ranktest::Device());
  world->barrier()->wait();
}

DIST_TEST(SplitFromBug, NeedsAllOfTheParent, ExpectFailure("Deadlock: .*performNocolorSplit")) {
  SplitOffRankZero(false);
}
DIST_TEST(SplitFrom, WhichMayJoinWithNoColour) { SplitOffRankZero(true); }

DIST_TEST(SplitFrom, NeedsAColour, WorldSizes(1)) {
  const NcclGroup world = NewNccl("world", 1);
  StartSum(*world, Ones())->wait();
  const NcclGroup part = NewNccl("part", 1, world, NcclBackend::Options::create()->split_color);
  EXPECT_THAT([&] { StartSum(*part, Ones()); },
              testing::ThrowsMessage<c10::Error>(testing::HasSubstr("Color must be")));
}

DIST_TEST(OtherGpuBug, NeedsANewCommunicator, Gpus(2),
          ExpectFailure("rank 1 uses this group on another GPU")) {
  StartSum(*Group(), Ones())->wait();
  if (Rank() == 1) c10::cuda::set_device(3);
  StartSum(*Group(), Ones())->wait();
}

DIST_TEST(WorkOfNccl, BlocksIfTheVariableSaysSo) {
  setenv("TORCH_NCCL_BLOCKING_WAIT", "1", 1);
  const NcclGroup group = NewNccl("own");
  unsetenv("TORCH_NCCL_BLOCKING_WAIT");
  const at::Tensor tensor = Ones();
  StartSum(*group, tensor)->wait();
  const CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
  EXPECT_EQ(First(tensor), 2);
}

DIST_TEST(WorkOfNccl, HasANumberAResultAndACommunicator) {
  const NcclGroup group = NewNccl("own");
  EXPECT_EQ(group->getCommPtr(), 0);
  const at::Tensor tensor = Ones();
  EXPECT_EQ(StartSum(*group, tensor)->getSequencenumber(), 1);
  const auto work = StartSum(*group, tensor);
  EXPECT_EQ(work->getSequencenumber(), 2);
  const auto result = work->getFutureResult();
  result->wait();
  EXPECT_EQ(result->value().toInt(), static_cast<int>(c10d::WorkResult::SUCCESS));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* const comm = reinterpret_cast<ncclComm_t>(group->getCommPtr());
  EXPECT_EQ(
      ncclAllReduce(tensor.data_ptr(), tensor.data_ptr(), 4, ncclFloat, ncclSum, comm, nullptr),
      ncclSuccess);
  EXPECT_EQ(First(tensor), 8);
}

DIST_TEST(GlooBeside, KeepsItsOwnRulesAndSumsCudaTensors) {
  const auto options = c10d::ProcessGroupGloo::Options::create();
  options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForInterface("lo"));
  const auto gloo = ranktest::Watch(
      c10::make_intrusive<c10d::ProcessGroupGloo>(ranktest::Store(), Rank(), 2, options));
  const at::Tensor on_gpu = Ones();
  StartSum(*gloo, on_gpu)->wait();
  EXPECT_EQ(First(on_gpu), 2);
  // NCCL has neither tags nor this order.
  Tensors in{at::zeros({1})};
  Tensors out{at::ones({1})};
  const auto received = gloo->recv(in, 1 - Rank(), 7 + Rank());
  gloo->send(out, 1 - Rank(), 8 - Rank())->wait();
  received->wait();
  EXPECT_EQ(First(in[0]), 1);
}

// ---- Ops ----

// Only `op` can have waited for the download that the host reads.
void ReadADownloadAfter(const std::function<void(const at::Tensor&)>& op) {
  const at::Tensor matrix = at::eye(4, at::kCUDA);
  const at::Tensor host = PinnedZeros().copy_(matrix[0], true);
  op(matrix);
  host.sum();
}

DIST_TEST(NoWaitBug, InPuttingAScalarByAMask, WorldSizes(1), ExpectFailure("Race: ")) {
  ReadADownloadAfter([](const at::Tensor& m) { m.clone().index_put_({m > 0}, 5); });
}

DIST_TEST(NoWaitBug, InRepeatingToAGivenSize, WorldSizes(1), ExpectFailure("Race: ")) {
  ReadADownloadAfter([](const at::Tensor& m) { m.repeat_interleave(Index(2).expand({4}), 0, 8); });
}

DIST_TEST(AWait, InTheirKinAndInSomeLinearAlgebra, WorldSizes(1)) {
  ReadADownloadAfter([](const at::Tensor& m) { m.clone().index_put_({m > 0}, Ones()); });
  ReadADownloadAfter([](const at::Tensor& m) { m.repeat_interleave(Index(2).expand({4}), 0); });
  ReadADownloadAfter([](const at::Tensor& m) { at::linalg_eigh(m); });
  ReadADownloadAfter([](const at::Tensor& m) { at::linalg_svdvals(m); });
  ReadADownloadAfter([](const at::Tensor& m) { at::normal(m, m + 1); });
  ReadADownloadAfter([](const at::Tensor& m) { m.index({at::zeros({1}, at::kLong)}); });
  ReadADownloadAfter([](const at::Tensor& m) { m.masked_fill(m > 0, m[0][0]); });
  ReadADownloadAfter([](const at::Tensor& m) { m.index_fill(0, Index(1), m[0][0]); });
  ReadADownloadAfter([](const at::Tensor& m) { at::linalg_matrix_exp(m); });
}

DIST_TEST(NoWaitBug, InComparingShapes, WorldSizes(1), ExpectFailure("Race: ")) {
  ReadADownloadAfter([](const at::Tensor& m) { m.equal(m[0]); });
}

DIST_TEST(NoWaitBug, InDecomposingNothing, WorldSizes(1), ExpectFailure("Race: ")) {
  ReadADownloadAfter([](const at::Tensor& m) { at::linalg_svdvals(m.slice(0, 0, 0)); });
}

// One stream writes row 1 of a table in each way, while another reads `row` in each way.
void PickOnTwoStreams(std::int64_t row, std::size_t writer, std::size_t reader) {
  const at::Tensor table = at::zeros({4, 3}, at::kCUDA).t().contiguous().t();
  const at::Tensor ones = at::ones({1, 3}, at::kCUDA);
  const at::Tensor one = Index(1);
  const at::Tensor read = Index(row);
  const std::vector<std::function<void()>> writers{
      [&] { table.index_copy_(0, one, ones); }, [&] { table.index_put_({one}, ones); },
      [&] { table.scatter_(0, one.expand({1, 3}), ones); }};
  const std::vector<std::function<void()>> readers{[&] { table.index_select(0, read); },
                                                   [&] { table.index({read}); },
                                                   [&] { table.gather(0, read.expand({1, 1})); }};
  c10::cuda::device_synchronize();
  writers.at(writer)();
  const CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
  readers.at(reader)();
  c10::cuda::device_synchronize();
}

class Picked : public testing::TestWithParam<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(EachWay, Picked, testing::Values(0, 1, 2));

using PickedBug = Picked;
INSTANTIATE_TEST_SUITE_P(EachWay, PickedBug, testing::Values(0, 1, 2));

DIST_TEST_P(PickedBug, OneRowRaces, WorldSizes(1), ExpectFailure("Race: ")) {
  PickOnTwoStreams(1, GetParam(), GetParam());
}
DIST_TEST_P(Picked, TwoRowsDoNot, WorldSizes(1)) { PickOnTwoStreams(2, GetParam(), GetParam()); }

DIST_TEST(Takes, WhatAGpusOpTakes, WorldSizes(1)) {
  EXPECT_THROW(Ones().index_select(0, at::scalar_tensor(1, at::kLong)), c10::Error);
  EXPECT_EQ(First(Ones() * at::scalar_tensor(2)), 2);
  EXPECT_EQ(First(at::zeros({2}).fill_(Ones().sum())), 4);
  EXPECT_THAT(at::histc(Index(1).expand({6}), 2, 0, 3).cpu(),
              TensorEq(at::tensor({6, 0}, at::kLong)));
  const at::Tensor scores = at::randn({6, 1, 4}).log_softmax(2);
  const at::Tensor labels = at::tensor({1, 2}, at::kLong).view({1, 2});
  const auto loss = [&](at::Device device) {
    return at::ctc_loss(scores.to(device), labels.to(device), at::tensor({6}, at::kLong),
                        at::tensor({2}, at::kLong))
        .cpu();
  };
  EXPECT_THAT(loss(at::kCUDA), ranktest::TensorNear(loss(at::kCPU)));
}

DIST_TEST(Provided, AGeneratorHasASeedAndAnOffset, WorldSizes(1)) {
  at::Generator own = at::cuda::detail::createCUDAGenerator();
  at::Generator usual = at::cuda::detail::getDefaultCUDAGenerator();
  own.set_current_seed(5);
  usual.set_current_seed(5);
  const at::Tensor first = at::rand({8}, at::kCUDA);
  const at::Tensor state = usual.get_state();
  own.set_offset(usual.get_offset());
  const at::Tensor second = at::rand({8}, at::kCUDA);
  EXPECT_FALSE(first.equal(second));
  EXPECT_THAT(at::rand({8}, own, at::kCUDA), TensorEq(second));
  own.set_state(state);
  EXPECT_THAT(at::rand({8}, own, at::kCUDA), TensorEq(second));
  EXPECT_THROW(own.set_offset(1), c10::Error);
}

DIST_TEST(Provided, TheReducersTimerWaitsForItsEvents, WorldSizes(1)) {
  using Event = c10d::Timer::Event;
  const auto timer = c10d::TimerRegistry()->Create(at::kCUDA, ranktest::Device());
  timer->record(Event::kForwardStart);
  EXPECT_FALSE(timer->measureDifference(Event::kForwardStart, Event::kBackwardCommEnd));
  ReadADownloadAfter([&](const at::Tensor& /*matrix*/) {
    timer->record(Event::kBackwardCommEnd);
    EXPECT_GT(timer->measureDifference(Event::kForwardStart, Event::kBackwardCommEnd), 0);
  });
}

DIST_TEST(Provided, ScatterAndGatherCarryGradients, WorldSizes(1), Gpus(2)) {
  const at::Tensor batch = at::arange(4, at::device(at::kCUDA).dtype(at::kFloat)).requires_grad_();
  Tensors parts = torch::autograd::Scatter({{at::kCUDA, 0}, {at::kCUDA, 1}}).apply({batch});
  EXPECT_EQ(parts.at(1).device().index(), 1);
  for (at::Tensor& part : parts) part = part.square();
  torch::autograd::Gather(batch.device()).apply(std::move(parts)).at(0).sum().backward();
  EXPECT_THAT(batch.grad(), TensorEq(2 * batch.detach()));
  EXPECT_EQ(c10::cuda::ExchangeDevice(1), 0);
  C10_CUDA_IGNORE_ERROR(c10::cuda::SetDevice(9));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

}  // namespace
}  // namespace libtorch_rules
