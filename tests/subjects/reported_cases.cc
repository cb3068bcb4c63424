// The kinds of bug that users report, each beside a correct program that looks like it.

#include <future>
#include <thread>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/version.h>

#include "tests/subjects/wrappers.h"

namespace wrappers::reported {
namespace {

using namespace std::chrono_literals;
using ranktest::Group;
using ranktest::NewGroup;
using ranktest::Rank;
using ranktest::Store;
using ranktest::TensorEq;

// ---- Tensors in flight ----

BUG_AND_MENDED(Read) {
  const at::Tensor whole = Filled({4}, 0);
  const at::Tensor part = whole.chunk(2)[Rank()].fill_(1);
  const Work work = Gather(whole, part);
  const at::Tensor own = part.sum();
  const at::Tensor view = whole.view({2, 2}).t();
  const at::Tensor like = at::zeros_like(whole);
  if (!bug) work->wait();
  const at::Tensor sum = view.sum();  // <Read>
  work->wait();
  EXPECT_TRUE(bug || sum.item<int>() == 4);
}

BUG_AND_MENDED(ReadInALoop) {
  for (int step = 0; step < 19; ++step) {
    const at::Tensor tensor = Filled({1});
    const Work work = StartSum(tensor);
    if (!bug) work->wait();
    tensor.clone();  // <ReadInALoop>
    work->wait();
  }
}

BUG_AND_MENDED(ReadAfterAnotherWait) {
  const at::Tensor large = Filled({1 << 20});
  const Work first = StartSum(large);
  Sum(Filled({1}), bug ? NewGroup({0, 1}) : Group());
  const at::Tensor least = large.min();  // <ReadAfterAnotherWait>
  first->wait();
  EXPECT_TRUE(bug || least.item<int>() == 2);
}

BUG_AND_MENDED(RawWrite) {
  const at::Tensor both = Filled({2, 4});
  const Work work = StartSum(both[0]);  // <RawWrite>
  if (bug || both.is_cpu()) both.data_ptr<float>()[bug ? 0 : 4] += 1;
  work->wait();
  EXPECT_THAT(both[0], TensorEq(Filled({4}, 2)));
}

// As large as one of DDP's buckets.
BUG_AND_MENDED(RawWriteToABucket) {
  const at::Tensor bucket = Filled({25 << 18});
  const Work work = StartSum(bucket);  // <RawWriteToABucket>
  if (bug) bucket.data_ptr<float>()[9] += 1;
  work->wait();
}

BUG_AND_MENDED(PickedRow) {
  const at::Tensor rows = Filled({3, 4});
  const Work work = StartSum(rows[1]);
  rows.index_select(0, Filled({1}, bug ? 1 : 2).to(at::kLong));  // <PickedRow>
  work->wait();
}

BUG_AND_MENDED(RawWriteToASend, Backends("gloo")) {
  const at::Tensor tensor = Filled({4});
  const Work work = Rank() == 0 ? Send(tensor, 1) : Recv(tensor, 0);  // <RawWriteToASend>
  if (!bug) work->wait();
  if (Rank() == 0) tensor.accessor<float, 1>()[3] = 7;
  if (bug) work->wait();
}

BUG_AND_MENDED(OneOutput) {
  std::vector<Tensors> out{bug ? Tensors(2, Filled({2})) : Filled({2, 2}).unbind()};
  Tensors in{Filled({2})};
  Group()->allgather(out, in)->wait();  // <OneOutput>
}

BUG_AND_MENDED(SharedReceives, WorldSizes(3)) {
  const at::Tensor whole = Filled({4}, Rank());
  const int other = bug ? 2 : 1;
  if (Rank() == 1) Send(whole, 0)->wait();
  if (Rank() == other) Send(whole.slice(0, 2) + 1, 0)->wait();
  if (Rank() != 0) return;
  const Work first = Recv(whole, 1);
  Recv(whole.slice(0, 2), other)->wait();  // <SharedReceives>
  first->wait();
  EXPECT_TRUE(bug || whole.sum().item<int>() == 6);
}

BUG_AND_MENDED(SharedBetweenGroups) {
  const GroupPointer group = bug ? NewGroup({0, 1}) : Group();
  const at::Tensor part = Filled({2});
  const at::Tensor whole = Filled({4}, 0);
  const Work first = StartSum(part, group);
  Gather(whole, part)->wait();  // <SharedBetweenGroups>
  EXPECT_TRUE(bug || part.sum().item<int>() + whole.sum().item<int>() == 12);
  first->wait();
}

BUG_AND_MENDED(InPlace) {
  const at::Tensor whole = Filled({4});
  const at::Tensor part = whole.chunk(2)[bug ? 0 : Rank()];
  Scatter(part, whole)->wait();  // <InPlace>
  EXPECT_THAT(part, TensorEq(Filled({2}, 2)));
}

BUG_AND_MENDED(Transposed) {
  // From libtorch 2.16 on, NCCL refuses any transposed send.
  const at::Tensor sent = bug || TORCH_VERSION_MINOR < 16 ? Filled({4, 4}).t() : Filled({4, 4});
  const at::Tensor buffer = bug ? Filled({4, 4}) : Filled({16});
  (Rank() == 0 ? Send(sent, 1) : Recv(buffer, 0))->wait();  // <Transposed>
  (Rank() == 0 ? Send(sent, 1) : Recv(sent, 0))->wait();
}

BUG_AND_MENDED(GroupsInACircle, WorldSizes(3)) {
  std::vector<GroupPointer> groups;
  for (const std::vector<int>& pair : {std::vector{0, 1}, {1, 2}, {0, 2}}) {
    if (GroupPointer group = NewGroup(pair)) groups.push_back(std::move(group));
  }
  if (bug && Rank() == 0) std::swap(groups[0], groups[1]);
  const Work first = StartSum(Filled({4}), groups[0]);  // <GroupsInACircle>
  Sum(Filled({4}), groups[1]);
  first->wait();
}

// ---- Warnings ----

BUG_AND_MENDED(CrossedLines) {
  const auto loss = [] { Sum(Filled({1})); };  // <CrossedLines>
  const auto accuracy = [] { Sum(Filled({1}, 100)); };
  const auto share = [](int root) {
    Tensors list{Filled({1})};
    if (Rank() == root) return Group()->broadcast(list, {.rootRank = root})->wait();
    return Group()->broadcast(list, {.rootRank = root})->wait() && root >= 0;
  };
  share(0);
  share(1);
  if (Rank() == 0 || !bug) loss();
  accuracy();
  if (Rank() == 1 && bug) loss();
}

BUG_AND_MENDED(CutGraph) {
  const at::Tensor weights = Filled({2}).requires_grad_();
  const at::Tensor own = weights * 3;
  const at::Tensor all = Filled({4}, 0);
  Gather(all, own)->wait();  // <CutGraph>
  EXPECT_EQ(all.mean().item<int>(), 3);
  (own.sum() + (bug ? all : all.detach()).sum()).backward();
}

// ---- Reports that lead to the cause ----

void Layer(bool bug) { Filled({3}).matmul(Filled({bug ? 4 : 3})); }  // <Throw>

BUG_AND_MENDED(Throw) {
  EXPECT_ANY_THROW(Layer(true));
  Layer(bug && Rank() == 1);
  Sum(Filled({4}));
}

BUG_AND_MENDED(ThrowInAWorker) {
  std::async(std::launch::async, [bug] { Layer(bug && Rank() == 1); }).get();  // <ThrowInAWorker>
}

void Attention() { Sum(Filled({4})); }              // <Attention>
void Mlp(bool bug) { Sum(Filled({bug ? 8 : 4})); }  // <Wrapped>

BUG_AND_MENDED(Wrapped) { Rank() == 1 ? Attention() : Mlp(bug); }

BUG_AND_MENDED(SkippedStep) {
  if (Rank() == 0 || !bug) Sum(Filled({4}));              // <SkippedStep>
  for (int step = 0; step < 9; ++step) Sum(Filled({4}));  // <loop>
}

BUG_AND_MENDED(BesideAnExpect) {
  if (Rank() == 0 || !bug) Sum(Filled({4}));  // <BesideAnExpect>
  EXPECT_FALSE(bug && Rank() == 1);
}

BUG_AND_MENDED(Key, WorldSizes(3)) {
  // Many times what it takes to find a rank stuck.
  constexpr auto kAWhile = 300ms;
  const auto store = Store();
  if (Rank() == 0 && !bug) {
    EXPECT_ANY_THROW(store->wait({"nobody's"}, kAWhile));
    std::thread([store, kAWhile] {
      std::this_thread::sleep_for(kAWhile);
      store->set("address", "here");
    }).detach();
  }
  if (Rank() == 0) return;
  const GroupPointer group = NewGroup({1, 2});
  if (Rank() == 1) store->clone()->get("address");  // <Key>
  Sum(Filled({1}), group);
  EXPECT_EQ(ranktest::Calls().size(), 1);
}

BUG_AND_MENDED(SharedKeys, WorldSizes(4)) {
  const auto options = c10d::ProcessGroupGloo::Options::create();
  options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForInterface("lo"));
  const auto make = [&](const std::string& prefix, int rank, int size) {
    const auto store = c10::make_intrusive<c10d::PrefixStore>(prefix, Store());
    return c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank, size, options);  // <SharedKeys>
  };
  make("alone", 0, 1);
  ranktest::Watch(make(bug ? "pair" : std::to_string(Rank() / 2), Rank() % 2, 2))
      ->barrier()
      ->wait();
}

BUG_AND_MENDED(Wildcard, WorldSizes(3), Backends("gloo")) {
  if (Rank() == 1 || (Rank() == 2 && !bug)) Send(Filled({1}), 0)->wait();
  if (Rank() == 0) {
    const Work wanted = bug ? Work() : Recv(Filled({1}), 1);
    const Work any = RecvAny(Filled({1}));
    (bug ? Recv(Filled({1}), 1) : wanted)->wait();
    any->wait();
  }
  Group()->barrier()->wait();  // <Wildcard>
}

BUG_AND_MENDED(TooFewWildcards, WorldSizes(3), Backends("gloo")) {
  if (Rank() != 0) Send(Filled({1}), 0)->wait();  // <TooFewWildcards>
  std::vector<Work> works;
  while (Rank() == 0 && works.size() < (bug ? 1U : 2U)) works.push_back(RecvAny(Filled({1})));
  Group()->barrier()->wait();
  for (const Work& work : works) work->wait();
}

BUG_AND_MENDED(Twins) {
  const std::vector groups{NewGroup({0, 1}), NewGroup({0, 1})};
  const at::Tensor tensor = Filled({4});
  Sum(tensor, groups[bug ? Rank() : 0]);  // <Twins>
  EXPECT_EQ(tensor[0].item<int>(), 2);
}

BUG_AND_MENDED(Refused) {
  const auto call = [] {
    if (Rank() == 0) Gather(Filled({7}), Filled({4}))->wait();  // <Refused>
    if (Rank() == 1) Scatter(Filled({5}), Filled({8}))->wait();
  };
  if (bug) call();
  EXPECT_ANY_THROW(call());
}

BUG_AND_MENDED(NullGroup, WorldSizes(3)) {
  const GroupPointer group = NewGroup({0, 1});
  if (bug || group) Sum(Filled({1}), group);  // <NullGroup>
}

BUG_AND_MENDED(InGroup, WorldSizes(5)) {
  const GroupPointer replicas = NewGroup({0, 1, 2, 3, 4});
  const GroupPointer pair = Rank() == 4 ? GroupPointer() : NewGroup({Rank() % 2, Rank() % 2 + 2});
  const at::Tensor shard = Filled({2}, Rank() % 2 + Rank() * 1e-4);
  EXPECT_SAME_IN_GROUP(replicas, 7);
  EXPECT_NEAR_IN_GROUP(pair, shard, 1e-3);
  EXPECT_SAME_IN_GROUP(pair, bug && Rank() == 3 ? 9 : Rank() % 2);  // <InGroup>
}

DIST_TEST(Unproven, BesideAHeartbeat, Timeout(3s), Backends("gloo")) {
  const std::jthread heartbeat([](const std::stop_token& stop) {
    while (!stop.stop_requested()) std::this_thread::sleep_for(100ms);  // <heartbeat>
  });
  Recv(Filled({1}), 1 - Rank())->wait();
}

}  // namespace
}  // namespace wrappers::reported
