// Communication bugs. Each runs as Bug.<name>, where the last rank errs, and as Mended.<name>.

#include <numeric>
#include <thread>

#include <ranktest/torch.h>
#include <torch/csrc/distributed/c10d/Functional.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace {

using ranktest::Group;
using ranktest::Rank;
using ranktest::WorldSize;
using Tensors = std::vector<at::Tensor>;

int Last() { return WorldSize() - 1; }

// `odd` is whether this rank errs, and `bug` whether any does.
#define ROW(name)                                        \
  void name(bool bug, bool odd);                         \
  DIST_TEST(Bug, name) { name(true, Rank() == Last()); } \
  DIST_TEST(Mended, name) { name(false, false); }        \
  void name([[maybe_unused]] bool bug, [[maybe_unused]] bool odd)

ROW(Size) {
  Tensors values{at::ones({odd ? 8 : 4})};
  Group()->allreduce(values)->wait();  // <Size>
}

ROW(Shape) {
  Tensors values{odd ? at::ones({2, 3}) : at::ones({3, 2})};
  Group()->allreduce(values)->wait();  // <Shape>
}

ROW(Dtype) {
  Tensors values{at::ones({4}, odd ? at::kInt : at::kFloat)};
  Group()->allreduce(values)->wait();  // <Dtype>
  EXPECT_EQ(values[0][0].item<int>(), WorldSize());
}

ROW(Op) {
  Tensors values{at::ones({4})};
  const c10d::AllreduceOptions options{.reduceOp = odd ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM};
  Group()->allreduce(values, options)->wait();  // <Op>
}

ROW(Root) {
  Tensors values{at::ones({4})};
  Group()->broadcast(values, {.rootRank = odd ? 1 : 0})->wait();  // <Root>
}

ROW(Kind) {
  Tensors values{at::ones({4})};
  Group()->barrier()->wait();
  (odd ? Group()->broadcast(values) : Group()->allreduce(values))->wait();  // <Kind>
}

void Transfer(Tensors values) {
  if (Rank() == 0) Group()->send(values, Last(), 0)->wait();
  if (Rank() == Last()) Group()->recv(values, 0, 0)->wait();  // <Transfer>
}
ROW(TransferSize) { Transfer({at::ones({odd ? 8 : 4})}); }
ROW(TransferDtype) { Transfer({at::ones({4}, odd ? at::kInt : at::kFloat)}); }

ROW(Splits) {
  std::vector<std::int64_t> sent(WorldSize(), 2);
  std::vector<std::int64_t> received(WorldSize(), odd ? 3 : 2);
  at::Tensor input = at::ones({sent[0] * WorldSize()});
  at::Tensor output = at::empty({received[0] * WorldSize()});
  Group()->getDefaultBackend()->alltoall_base(output, input, received, sent)->wait();  // <Splits>
}

ROW(Members) {
  std::vector<int> members(odd ? 1 : WorldSize());
  std::iota(members.begin(), members.end(), odd ? Last() : 0);
  ranktest::NewGroup(members)->barrier()->wait();  // <Members>
}

ROW(Count) {
  Tensors values{at::ones({4})};
  for (int i = odd ? 1 : 0; i < 3; ++i) Group()->allreduce(values)->wait();  // <Count>
}

ROW(CountByFuture) {
  Tensors values{at::ones({4})};
  if (!odd) Group()->allreduce(values)->getFuture()->wait();  // <CountByFuture>
}

ROW(CountByPolling) {
  Tensors values{at::ones({4})};
  if (odd) return;
  const auto work = Group()->allreduce(values);  // <CountByPolling>
  while (!work->isCompleted()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

ROW(Ring) {
  Tensors values{at::ones({4})};
  const bool receives_first = !bug && Rank() == 0;
  const int previous = (Rank() + Last()) % WorldSize();
  if (receives_first) Group()->recv(values, previous, 0)->wait();
  Group()->send(values, (Rank() + 1) % WorldSize(), 0)->wait();  // <Ring>
  if (!receives_first) Group()->recv(values, previous, 0)->wait();
}

ROW(CycleOverGroups) {
  const auto ends = ranktest::NewGroup({0, Last()});
  auto groups = ends ? std::vector{Group(), ends} : std::vector{Group()};
  if (odd) std::swap(groups[0], groups[1]);
  for (const auto& group : groups) group->barrier()->wait();  // <CycleOverGroups>
}

ROW(CycleInThreads) {
  std::thread helper([odd] {
    if (odd) ranktest::Barrier();
    Group()->barrier()->getFuture()->wait();  // <CycleInThreads>
    if (!odd) ranktest::Barrier();
  });
  helper.join();
}

ROW(Dropped) {
  Tensors values{at::ones({4})};
  auto work = Group()->allreduce(values);  // <Dropped>
  if (!odd) work->wait();
  work.reset();
  ranktest::Barrier();
  ASSERT_EQ(values[0][0].item<int>(), WorldSize());
}

ROW(HeldForEver) {
  Tensors values{at::ones({4})};
  static const auto* const work = new auto(Group()->allreduce(values));  // <HeldForEver>
  if (!odd) (*work)->wait();
}

ROW(WrittenLongAfterCompletion) {
  const at::Tensor buffer = at::ones({4, 4});
  Tensors values{buffer[1]};
  const auto work = Group()->allreduce(values);
  Group()->barrier()->wait();
  const at::Tensor target = odd ? buffer.select(1, 2) : buffer[2];
  target.mul_(1);  // <WrittenLongAfterCompletion>
  work->wait();
}

ROW(WrittenAsOutInAThread) {
  Tensors values{at::ones({4})};
  const auto work = Group()->allreduce(values);
  at::Tensor target = odd ? values[0] : at::empty({4});
  std::thread([&] { at::add_out(target, at::ones({4}), 1); }).join();  // <WrittenAsOutInAThread>
  work->wait();
}

ROW(ExchangeInPlace) {
  Tensors mine{at::ones({4})};
  Tensors theirs{odd ? mine[0] : at::empty({4})};
  Group()->startCoalescing(at::kCPU);
  Group()->send(mine, (Rank() + 1) % WorldSize(), 0);
  Group()->recv(theirs, (Rank() + Last()) % WorldSize(), 0);  // <ExchangeInPlace>
  Group()->endCoalescing(at::kCPU)->wait();
}

ROW(Strided) {
  const at::Tensor column = at::ones({4, 4}).select(1, 0);
  Tensors values{odd ? column : column.contiguous()};
  Group()->allreduce(values)->wait();  // <Strided>
}

ROW(Expanded) {
  const at::Tensor repeated = at::ones({1}).expand({1 << 20});
  Tensors values{odd ? repeated : repeated.contiguous()};
  Group()->broadcast(values)->wait();  // <Expanded>
}

ROW(StepWithoutAllreduce) {
  at::Tensor weights = at::zeros({2, 3});
  for (int step = 0; step < 3; ++step) {
    Tensors gradient{at::zeros({2, 3})};
    gradient[0][1][2] = Rank() == Last() ? 0.5 : 0.0;
    if (!bug || step != 1) Group()->allreduce(gradient)->wait();
    weights -= gradient[0];
  }
  EXPECT_NEAR_ON_ALL_RANKS(weights, 1e-6);  // <StepWithoutAllreduce>
}

ROW(Functional) {
  const at::Tensor values = at::ones({odd ? 8 : 4});
  const at::Tensor sum = c10d::all_reduce(values, "sum", "0");  // <Functional>
  EXPECT_EQ(c10d::wait_tensor(sum)[0].item<int>(), WorldSize());
}

ROW(SplitGroup) {
  std::vector<int> all(WorldSize());
  std::iota(all.begin(), all.end(), 0);
  const auto split = Group()->splitGroup(all, {}, {}, {}, {});
  Tensors values{at::ones({4})};
  split->broadcast(values, {.rootRank = odd ? 1 : 0})->wait();  // <SplitGroup>
}

// Its ranks are numbered backwards, so the report must translate them.
ROW(Watched) {
  const auto store = c10::make_intrusive<c10d::PrefixStore>("own", ranktest::Store());
  const auto backend = ranktest::Watch(c10::make_intrusive<c10d::ProcessGroupGloo>(
      store, Last() - Rank(), WorldSize(), c10d::ProcessGroupGloo::Options::create_default()));
  if (odd) ranktest::Barrier();
  backend->barrier()->wait();  // <Watched>
  if (!odd) ranktest::Barrier();
}

}  // namespace
