// Every way in which Gloo and NCCL differ, as one suite for either backend. ci/compare-gpus runs it
// on real and on emulated GPUs.

#include <unistd.h>

#include <functional>

#include <ranktest/torch.h>
#include <torch/version.h>

namespace {

using Op = c10d::ReduceOp;
using ranktest::Device;
using ranktest::Rank;
using ranktest::TensorEq;
using ranktest::WorldSize;
using Tensors = std::vector<at::Tensor>;
using Lists = std::vector<Tensors>;

constexpr bool kNccl2 = TORCH_VERSION_MINOR >= 16;

bool OnNccl() {
#ifdef ON_EMULATED_GPUS
  return false;
#else
  return Device().is_cuda();
#endif
}

template <typename Factor>
Op PremulSum(const Factor& factor) {
  Op op;
  op.op_ = Op::PREMUL_SUM;
  op.supplement_ = c10::make_intrusive<c10d::NCCLPreMulSumSupplement>(factor);
  return op;
}

c10d::Backend& Backend() { return *ranktest::Group()->getDefaultBackend(); }

// What `rank` contributes. Any rank can work it out, so references need no communication. The
// numbers are small enough for every dtype to add them exactly.
at::Tensor Share(int rank, at::ScalarType type, std::int64_t size = 6) {
  const at::Tensor numbers = (at::arange(size) * 3 + rank) % 5;
  const bool is_signed = type != at::kByte && type != at::kBool;
  return (is_signed ? numbers - 3 : numbers).to(at::kDouble).to(type).to(Device());
}

at::Tensor AllShares(at::ScalarType type, std::int64_t size = 6) {
  Tensors shares(WorldSize());
  for (int rank = 0; rank < WorldSize(); ++rank) shares[rank] = Share(rank, type, size);
  return at::stack(shares);
}

at::Tensor Total(at::ScalarType type, std::int64_t size = 6) {
  return AllShares(type, size).to(at::kDouble).sum(0).to(type);
}

class Sizes : public testing::Test {
 protected:
  static ranktest::Options DistOptions() { return ranktest::WorldSizes(1, 2, 3, 8); }
  void SetUp() override { RecordProperty("pid", getpid()); }
};

// ---- What NCCL does and plain Gloo does not ----

using Emulated = Sizes;
const std::vector<at::ScalarType> kFloats{at::kHalf, at::kBFloat16, at::kFloat, at::kDouble};
const std::vector<at::ScalarType> kWholes{at::kChar, at::kByte, at::kInt, at::kLong};
const std::vector<at::ScalarType> kSome{at::kHalf, at::kDouble, at::kByte, at::kInt, at::kBool};

// Through every kind of reduction.
void ExpectReduction(const Op& op, at::ScalarType type,
                     const std::function<at::Tensor(const at::Tensor&)>& reference) {
  SCOPED_TRACE(type);
  const std::int64_t size = std::int64_t{2} * WorldSize();
  const at::Tensor mine = Share(Rank(), type, size);
  const at::Tensor expected = reference(AllShares(type, size).to(at::kDouble)).to(type);
  const auto near = [](const at::Tensor& t) {
    return ranktest::TensorNear(t, 0, t.is_floating_point() ? 0.05 : 0);
  };

  Tensors values{mine.clone()};
  Backend().allreduce(values, {.reduceOp = op})->wait();
  EXPECT_THAT(values[0], near(expected));

  values = {mine.clone(), mine.clone()};
  Backend().allreduce_coalesced(values, {{.reduceOp = op}})->wait();
  EXPECT_THAT(values, testing::Each(near(expected)));

  values = {mine.clone()};
  Backend().reduce(values, {.reduceOp = op, .rootRank = WorldSize() - 1})->wait();
  EXPECT_THAT(values[0], near(Rank() == WorldSize() - 1 ? expected : mine));

  // At one rank NCCL only copies here.
  if (WorldSize() == 1) return;
  at::Tensor input = mine.clone();
  at::Tensor part = at::empty({2}, mine.options());
  Backend()._reduce_scatter_base(part, input, {.reduceOp = op})->wait();
  EXPECT_THAT(part, near(expected.chunk(WorldSize())[Rank()]));
  EXPECT_THAT(input, TensorEq(mine));
}

DIST_TEST_F(Emulated, PremulSum) {
  for (const auto type : kFloats) {
    if (type == at::kBFloat16 && TORCH_VERSION_MINOR < 14) continue;
    ExpectReduction(PremulSum(0.5), type, [](const at::Tensor& all) { return all.sum(0) / 2; });
    const at::Tensor factor = at::full({1}, 2, type).to(Device());
    ExpectReduction(PremulSum(factor), type, [](const at::Tensor& all) { return all.sum(0) * 2; });
  }
}

DIST_TEST_F(Emulated, AverageRoundsWholeNumbersTowardsZero) {
  for (const auto type : kWholes)
    ExpectReduction(Op::AVG, type,
                    [](const at::Tensor& all) { return (all.sum(0) / WorldSize()).trunc(); });
  for (const auto type : kFloats)
    ExpectReduction(Op::AVG, type, [](const at::Tensor& all) { return all.mean(0); });
}

DIST_TEST_F(Emulated, SumLeavesNonRootInputsAloneAndIsOrForBool) {
  for (const auto type : kSome)
    ExpectReduction(Op::SUM, type, [](const at::Tensor& all) { return all.sum(0); });
  Tensors flags{at::ones({1}, at::kBool).to(Device())};
  Backend().allreduce(flags)->wait();
  EXPECT_EQ(flags[0].view(at::kByte).item<int>(), 1);
}

DIST_TEST_F(Emulated, UnevenLists) {
  for (const auto type : kSome) {
    Tensors mine{Share(Rank(), type, Rank() + 1)};
    Lists gathered(1);
    Lists parts(1);
    Tensors sent;
    Tensors received;
    for (int peer = 0; peer < WorldSize(); ++peer) {
      gathered[0].push_back(at::empty({peer + 1}, mine[0].options()));
      parts[0].push_back(Share(Rank(), type, peer + 1));
      sent.push_back(Share(Rank(), type, Rank() + 2 * peer));
      received.push_back(at::empty({peer + 2 * Rank()}, mine[0].options()));
    }
    Backend().allgather(gathered, mine)->wait();
    Backend().alltoall(received, sent)->wait();
    Backend().reduce_scatter(mine, parts)->wait();
    EXPECT_THAT(mine[0], TensorEq(Total(type, Rank() + 1)));
    for (int peer = 0; peer < WorldSize(); ++peer) {
      EXPECT_THAT(gathered[0][peer], TensorEq(Share(peer, type, peer + 1)));
      EXPECT_THAT(received[peer], TensorEq(Share(peer, type, peer + 2 * Rank())));
    }
  }
}

DIST_TEST_F(Emulated, SingleBuffersOfAnyShape) {
  for (const auto type : kSome) {
    at::Tensor mine = Share(Rank(), type).view({2, 3});
    at::Tensor all = at::empty({WorldSize(), 6}, mine.options());
    Backend()._allgather_base(all, mine)->wait();
    EXPECT_THAT(all, TensorEq(AllShares(type)));
    Backend()._reduce_scatter_base(mine, all, {.reduceOp = Op::MAX})->wait();
    EXPECT_THAT(mine.view(-1), TensorEq(Share(Rank(), type)));
#if TORCH_VERSION_MINOR >= 14
    all.zero_();
    Backend().gather_single(all, mine)->wait();
    if (Rank() == 0) {
      EXPECT_THAT(all, TensorEq(AllShares(type)));
    }
#endif
  }
}

DIST_TEST_F(Emulated, MovingFloat8) {
  Tensors mine{Share(Rank(), at::kFloat8_e4m3fnuz)};
  const at::Tensor all = at::empty({WorldSize(), 6}, mine[0].options());
  Lists lists{all.unbind()};
  Backend().allgather(lists, mine)->wait();
  EXPECT_THAT(all.to(at::kFloat), TensorEq(AllShares(at::kFloat)));
  Backend().broadcast(mine)->wait();
  EXPECT_THAT(mine[0].to(at::kFloat), TensorEq(Share(0, at::kFloat)));
}

DIST_TEST_F(Emulated, ABatchSendsBothWaysAndHoldsCollectives) {
  const int previous = (Rank() + WorldSize() - 1) % WorldSize();
  for (const auto type : kSome) {
    Tensors mine{Share(Rank(), type)};
    Tensors theirs{at::empty_like(mine[0])};
    Backend().startCoalescing();
    EXPECT_EQ(Backend().send(mine, (Rank() + 1) % WorldSize(), 0).defined(), kNccl2);
    Backend().recv(theirs, previous, 0);
    Backend().endCoalescing()->wait();
    EXPECT_THAT(theirs[0], TensorEq(Share(previous, type)));

    Backend().startCoalescing();
    Backend().allreduce(mine);
    Backend().allreduce(theirs);
    Backend().endCoalescing()->getFuture()->wait();
    EXPECT_THAT((Tensors{mine[0], theirs[0]}), testing::Each(TensorEq(Total(type))));
  }
}

DIST_TEST_F(Emulated, EveryWorkHasAFutureAndMayBeWaitedForTwice) {
  at::Tensor whole = AllShares(at::kFloat);
  at::Tensor part = at::empty({6}, Device());
  const auto future = Backend()._reduce_scatter_base(part, whole)->getFuture();
  future->wait();
  EXPECT_THAT(future->value().toTensorVector()[0],
              TensorEq(Share(Rank(), at::kFloat) * WorldSize()));

  if (Rank() > 1 || WorldSize() == 1) return;
  for (const bool by_future : {true, false}) {
    // Dense, though not contiguous.
    Tensors values{Share(Rank(), at::kFloat).view({2, 3}).t()};
    if (kNccl2) values[0] = values[0].contiguous();
    const auto work = Rank() == 0 ? Backend().send(values, 1, 0) : Backend().recv(values, 0, 0);
    by_future ? work->getFuture()->wait() : static_cast<void>(work->wait());
    work->wait();
    EXPECT_THAT(values[0], TensorEq(Share(0, at::kFloat).view({2, 3}).t()));
  }
}

DIST_TEST_F(Emulated, AsyncCallsOnOneTensorRunInOrder) {
  for (int round = 0; round < 10; ++round) {
    Tensors values{Share(Rank(), at::kDouble, 4096)};
    at::Tensor all = at::empty({WorldSize(), 4096}, values[0].options());
    const std::vector works{Backend().allreduce(values), Backend().allreduce(values),
                            Backend()._allgather_base(all, values[0])};
    for (const auto& work : works) work->wait();
    ASSERT_THAT(all[WorldSize() - 1], TensorEq(Total(at::kDouble, 4096) * WorldSize()));
  }
}

DIST_TEST_F(Emulated, ASynchronousCallReturnsNoWork) {
  Tensors values{Share(Rank(), at::kFloat)};
  EXPECT_EQ(Backend().allreduce(values, {.asyncOp = false}).defined(), kNccl2);
  EXPECT_THAT(values[0], TensorEq(Total(at::kFloat)));
}

DIST_TEST(Allowed, ListsOfOneShapeMayBeStrided, WorldSizes(2)) {
  Lists parts{AllShares(at::kFloat).t().contiguous().unbind(1)};
  Tensors mine{at::empty({6}, Device())};
  Backend().reduce_scatter(mine, parts)->wait();
  EXPECT_THAT(mine[0], TensorEq(Share(Rank(), at::kFloat) * 2));
}

DIST_TEST(Allowed, ASplitMayBeTheFirstCall, WorldSizes(3)) {
  const auto pair = ranktest::Group()->splitGroup({0, 2}, {}, {}, "pair", {});
  if (Rank() == 1) return;
  Tensors values{at::ones({1}, Device())};
  pair->allreduce(values)->wait();
  EXPECT_EQ(values[0].item<float>(), 2);
}

// ---- What NCCL refuses. On Gloo these fail as `portability`, so they are disabled there ----

void Refused(const std::function<c10::intrusive_ptr<c10d::Work>()>& call) {
  if (OnNccl()) {
    EXPECT_ANY_THROW(call());
  } else if (const auto work = call()) {
    work->wait();
  }
}

void RefusedAllreduce(Tensors values, const Op& op = Op::SUM) {
  Refused([&] { return Backend().allreduce(values, {.reduceOp = op}); });  // <allreduce>
}

void RefusedTransfer(Tensors values) {
  Refused(
      [&] { return Rank() == 0 ? Backend().send(values, 1, 0) : Backend().recv(values, 0, 0); });
}

DIST_TEST(Refused, DISABLED_Bitwise) { RefusedAllreduce({Share(Rank(), at::kInt)}, Op::BXOR); }
DIST_TEST(Refused, DISABLED_Sparse) { RefusedAllreduce({Share(Rank(), at::kFloat).to_sparse()}); }
DIST_TEST(Refused, DISABLED_SeveralTensors) {
  RefusedAllreduce({Share(0, at::kFloat), Share(1, at::kFloat)});
}
DIST_TEST(Refused, DISABLED_Transposed) {
  RefusedAllreduce({Share(0, at::kFloat).view({2, 3}).t()});
}
DIST_TEST(Refused, DISABLED_Int16) { RefusedTransfer({Share(0, at::kShort)}); }
DIST_TEST(Refused, DISABLED_Complex) { RefusedTransfer({Share(0, at::kComplexFloat)}); }

DIST_TEST(Refused, DISABLED_OtherFactor) {
  RefusedAllreduce({Share(0, at::kHalf)}, PremulSum(at::ones({1}, Device())));
}

// The call works, and a method of its Work throws.
void RefusedQuestion(const std::function<void(c10d::Work&)>& ask) {
  Tensors values{Share(0, at::kFloat)};
  const auto work = Rank() == 0 ? Backend().send(values, 1, 0) : Backend().recv(values, 0, 0);
  work->wait();
  Refused([&] {
    ask(*work);
    return nullptr;
  });
}

DIST_TEST(Refused, DISABLED_SourceRank) { RefusedQuestion(&c10d::Work::sourceRank); }

DIST_TEST(Refused, DISABLED_UnevenStrided) {
  Tensors mine{Share(Rank(), at::kFloat, Rank() + 2)};
  const at::Tensor all = at::zeros({3, 2}, Device());
  Lists lists{{all.select(1, 0).narrow(0, 0, 2), all.select(1, 1)}};
  // NCCL throws, or takes the memory as it lies.
  try {
    Backend().allgather(lists, mine)->wait();
    EXPECT_NE(lists[0][1].equal(Share(1, at::kFloat, 3)), OnNccl());
  } catch (const std::exception&) {
    EXPECT_TRUE(OnNccl());
  }
}

DIST_TEST(Refused, DISABLED_RecvAnysource) {
  Tensors values{Share(0, at::kFloat)};
  if (Rank() == 0) Refused([&] { return Backend().recvAnysource(values, 0); });
  if (Rank() == 1 && !OnNccl()) Backend().send(values, 0, 0)->wait();
}

#if TORCH_VERSION_MINOR >= 16
DIST_TEST(Refused, DISABLED_TransposedSend) {
  RefusedTransfer({Share(0, at::kFloat).view({2, 3}).t()});
}
#else
DIST_TEST(Refused, DISABLED_IsSuccess) { RefusedQuestion(&c10d::Work::isSuccess); }

DIST_TEST(Refused, DISABLED_BatchedList) {
  Tensors mine{Share(Rank(), at::kFloat)};
  const at::Tensor all = at::zeros({2, 6}, Device());
  Lists lists{all.unbind()};
  Backend().startCoalescing();
  Backend().allgather(lists, mine);
  Backend().endCoalescing()->wait();
  EXPECT_NE(all.equal(AllShares(at::kFloat)), OnNccl());
}

DIST_TEST(Refused, DISABLED_AllgatherCoalesced) {
  Tensors mine{Share(0, at::kFloat)};
  Lists all{{Share(0, at::kFloat)}, {Share(0, at::kFloat)}};
  Refused([&] { return Backend().allgather_coalesced(all, mine); });
}
#endif

DIST_TEST(Refused, DISABLED_MonitoredBarrier) {
  Refused([] {
    Backend().monitoredBarrier({});
    return nullptr;
  });
}

DIST_TEST(Refused, DISABLED_Tags) {
  Tensors first{Share(Rank(), at::kFloat)};
  Tensors second{Share(Rank() + 1, at::kFloat)};
  const auto works = Rank() == 0
                         ? std::vector{Backend().send(first, 1, 1), Backend().send(second, 1, 2)}
                         : std::vector{Backend().recv(second, 0, 2), Backend().recv(first, 0, 1)};
  for (const auto& work : works) work->wait();
  if (Rank() == 1) {
    EXPECT_THAT(first[0], TensorEq(Share(OnNccl() ? 1 : 0, at::kFloat)));
  }
}

// ---- What NCCL hangs on. There these end in a timeout, or in an internal error ----

void Exchange(bool batched) {
  Tensors mine{Share(Rank(), at::kFloat, 1 << 22)};
  Tensors theirs{at::empty_like(mine[0])};
  if (batched) Backend().startCoalescing();
  const std::vector works{Backend().send(mine, (Rank() + 1) % WorldSize(), 0),
                          Backend().recv(theirs, (Rank() + WorldSize() - 1) % WorldSize(), 0)};
  for (const auto& work : batched ? std::vector{Backend().endCoalescing()} : works) work->wait();
}

// Rank 0 posts its recv before a barrier, and rank 1 its send after.
void TransferAcrossBarrier(bool batched) {
  Tensors values{Share(Rank(), at::kFloat, 1 << 22)};
  if (Rank() == 1) Backend().barrier()->wait();
  if (batched) Backend().startCoalescing();
  auto work = Rank() == 0 ? Backend().recv(values, 1, 0) : Backend().send(values, 0, 0);
  if (batched) work = Backend().endCoalescing();
  if (Rank() == 0) Backend().barrier()->wait();
  work->wait();
}

DIST_TEST(Hangs, DISABLED_EarlyContact, WorldSizes(2)) { TransferAcrossBarrier(false); }
DIST_TEST(Hangs, DISABLED_BatchOrder, WorldSizes(2)) { TransferAcrossBarrier(true); }
DIST_TEST(Hangs, DISABLED_Crossing, WorldSizes(2)) { Exchange(false); }
DIST_TEST(Hangs, DISABLED_Ring, WorldSizes(3)) { Exchange(false); }
DIST_TEST(Hangs, DISABLED_Self, WorldSizes(1)) { Exchange(false); }
#if TORCH_VERSION_MINOR < 16
DIST_TEST(Hangs, DISABLED_HalfBatched, WorldSizes(2)) { Exchange(Rank() == 0); }
#endif

}  // namespace
