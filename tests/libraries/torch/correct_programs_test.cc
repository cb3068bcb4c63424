// Programs that are correct on NCCL too, and that the checks must not accuse.

#include <unistd.h>

#include <algorithm>
#include <future>
#include <numeric>
#include <thread>

#include <ATen/Parallel.h>
#include <ranktest/torch.h>
#include <torch/version.h>

#include "tests/tools/program_generator.h"

namespace {

using namespace std::chrono_literals;
using ranktest::Group;
using ranktest::Rank;
using ranktest::TensorEq;
using ranktest::WorldSize;
using Tensors = std::vector<at::Tensor>;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using GroupPointer = c10::intrusive_ptr<c10d::ProcessGroup>;

// Many times what the harness needs to find a rank stuck.
constexpr auto kAWhile = 300ms;

void Sum(const GroupPointer& group = Group()) {
  Tensors values{at::ones({4})};
  group->allreduce(values)->wait();
  EXPECT_EQ(values[0][0].item<int>(), group->getSize());
}

DIST_TEST(Correct, OneRankSleepsAndAnotherComputes, WorldSizes(3)) {
  const auto end = std::chrono::steady_clock::now() + 3s;
  if (Rank() == 0) std::this_thread::sleep_until(end);
  Sum();
  while (Rank() == 1 && std::chrono::steady_clock::now() < end + kAWhile) at::ones({64, 64}).sum();
  Sum();
}

// Rank 0's main thread waits for a call that the others make only after the helper's.
void WithLateHelper(const std::function<void(std::function<void()>)>& start,
                    const std::function<void()>& delay) {
  std::vector<int> all(WorldSize());
  std::iota(all.begin(), all.end(), 0);
  const GroupPointer second = ranktest::NewGroup(all);
  const auto done = std::make_shared<std::promise<void>>();
  const auto late = [&, done] {
    if (Rank() == 0) delay();
    Sum(second);
    done->set_value();
  };
  Rank() == 0 ? start(late) : late();
  Sum();
  done->get_future().wait();
}

DIST_TEST(Correct, AHelperThreadMakesTheCallLate) {
  const auto in_thread = [](auto task) { std::thread(std::move(task)).detach(); };
  WithLateHelper(in_thread, [] { std::this_thread::sleep_for(kAWhile); });
  WithLateHelper(in_thread, [] { std::promise<void>().get_future().wait_for(kAWhile); });
  WithLateHelper([](auto task) { at::launch(std::move(task)); },
                 [] { std::this_thread::sleep_for(kAWhile); });
}

DIST_TEST(Correct, ASlowCallbackMakesTheCall) {
  Tensors values{at::ones({4})};
  const auto then = Group()->allreduce(values)->getFuture()->then(
      [](c10::ivalue::Future&) {
        if (Rank() == 0) std::this_thread::sleep_for(kAWhile);
        Sum();
        return c10::IValue();
      },
      c10::NoneType::get());
  ranktest::Barrier();
  then->waitAndThrow();
}

DIST_TEST(Correct, SeveralCallbacksWaitForCallsOfTheirOwn) {
  std::vector<int> all(WorldSize());
  std::iota(all.begin(), all.end(), 0);
  const GroupPointer group = ranktest::NewGroup(all);
  std::promise<void> first_done;
  std::vector<c10::intrusive_ptr<c10::ivalue::Future>> futures;
  // Rank 0 comes last, so that the others' callbacks are in place before their calls complete.
  if (Rank() == 0) ranktest::Barrier();
  const std::vector works{group->barrier(), group->barrier()};
  for (const WorkPointer& work : works) {
    futures.push_back(work->getFuture()->then(
        [&, work](c10::ivalue::Future&) {
          work->wait();
          if (work == works[1]) first_done.get_future().wait();
          Sum(group);
          if (work == works[0]) first_done.set_value();
          return c10::IValue();
        },
        c10::NoneType::get()));
  }
  if (Rank() != 0) ranktest::Barrier();
  for (const auto& future : futures) future->waitAndThrow();
}

DIST_TEST(Correct, SynchronizeCountsAsWaiting) {
  Tensors values{at::ones({4})};
  Group()->allreduce(values)->synchronize();
  EXPECT_EQ(values[0][0].item<int>(), WorldSize());
}

DIST_TEST(Correct, AsyncCallsAreWaitedForInAnotherOrderOrThroughFutures) {
  std::vector<Tensors> values;
  std::vector<WorkPointer> works;
  for (int i = 0; i < 30; ++i)
    works.push_back(Group()->allreduce(values.emplace_back(1, at::full({4}, i))));
  std::ranges::rotate(works, works.begin() + Rank());
  for (int i = 29; i >= 0; --i)
    i % 2 == 0 ? static_cast<void>(works[i]->wait()) : works[i]->getFuture()->wait();
  for (int i = 0; i < 30; ++i)
    EXPECT_THAT(values[i][0].add_(1), TensorEq(at::full({4}, i * WorldSize() + 1)));
}

DIST_TEST(Correct, SubgroupsRunSideBySide, WorldSizes(4)) {
  for (const std::vector<int>& members : {std::vector{0, 1}, {2, 3}, {1, 2, 3}, {0, 1}, {2}}) {
    if (const GroupPointer group = ranktest::NewGroup(members)) Sum(group);
  }
  if (Rank() % 2 == 0) Sum(ranktest::NewGroup({2, 0}));
}

DIST_TEST(Correct, ShapesThatMayDifferDo) {
  std::vector<std::int64_t> sent(WorldSize(), Rank());
  std::vector<std::int64_t> received(WorldSize());
  std::iota(received.begin(), received.end(), 0);
  at::Tensor input = at::ones({std::int64_t{Rank()} * WorldSize(), 2});
  at::Tensor output = at::zeros({WorldSize() * (WorldSize() - 1) / 2, 2});
  Group()->getDefaultBackend()->alltoall_base(output, input, received, sent)->wait();
  EXPECT_THAT(output, TensorEq(at::ones_like(output)));

  Tensors mine{Rank() == 0 ? at::ones({6}) : at::ones({2, 3})};
  std::vector<Tensors> all;
  if (Rank() == 0) all.push_back(at::zeros({WorldSize(), 6}).unbind());
  Group()->gather(all, mine)->wait();
  Group()->scatter(mine, all)->wait();
  EXPECT_THAT(mine[0], TensorEq(at::ones_like(mine[0])));
}

DIST_TEST(Correct, TheRestOfABufferIsWrittenWhileACallIsInFlight) {
  const at::Tensor buffer = at::ones({3, 4});
  Tensors values{buffer[1]};
  const WorkPointer work = Group()->allreduce(values);
  buffer[0].mul_(2);
  buffer.slice(0, 0, 3, 2).add_(1);
  buffer.index_fill_(0, at::full({1}, 2), 5);
  values[0].view({2, 2}).unsqueeze_(0);
  work->wait();
  EXPECT_THAT(buffer.select(1, 0),
              TensorEq(at::tensor({3.0F, 1.0F * static_cast<float>(WorldSize()), 5.0F})));
}

DIST_TEST(Correct, ASynchronousCallIsNeverWaitedFor) {
  Tensors values{at::ones({4})};
  Group()->allreduce(values, {.asyncOp = false});
  EXPECT_EQ(values[0].mul_(2)[0].item<int>(), 2 * WorldSize());
}

DIST_TEST(Correct, CallsThatBothBackendsRefuseAreExpectedToThrow) {
  Tensors values{at::ones({4})};
  // The refused call finds its tensor free on rank 0, and still in use on the others.
  if (Rank() == 0) ranktest::Barrier();
  const WorkPointer earlier = Group()->allreduce(values);
  if (Rank() == 0) earlier->wait();
  EXPECT_ANY_THROW(Group()->broadcast(values, {.rootRank = WorldSize() + Rank()}));
  if (Rank() != 0) ranktest::Barrier();
  earlier->wait();
  EXPECT_ANY_THROW(Group()->allreduce(values, {.reduceOp = c10d::ReduceOp::BAND})->wait());
  Tensors shorts{at::ones({4}, at::kShort)};
  EXPECT_ANY_THROW(Group()->allreduce(shorts)->wait());
  at::Tensor whole = shorts[0].repeat(WorldSize());
  EXPECT_ANY_THROW(Group()->getDefaultBackend()->_allgather_base(whole, shorts[0])->wait());
  Sum();
}

WorkPointer Issue(const generated::Call& call, c10d::ProcessGroup& group) {
  const auto make = [](const auto& infos) {
    Tensors tensors;
    for (const auto& info : infos) {
      const std::map<std::string, at::ScalarType> types{
          {"float32", at::kFloat}, {"int32", at::kInt}, {"int64", at::kLong}};
      tensors.push_back(at::ones(info.shape, types.at(info.dtype)));
    }
    return tensors;
  };
  Tensors in = make(call.inputs);
  Tensors out = make(call.outputs);
  std::vector<Tensors> ins(in.empty() ? 0 : 1, in);
  std::vector<Tensors> outs(out.empty() ? 0 : 1, out);
  const c10d::ReduceOp op = call.reduce_op == "MAX" ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM;
  using enum ranktest::internal::CallKind;
  switch (call.kind) {
    case kAllreduce:
      return group.allreduce(in, {.reduceOp = op});
    case kBroadcast:
      return group.broadcast(in, {.rootRank = call.peer});
    case kReduce:
      return group.reduce(in, {.reduceOp = op, .rootRank = call.peer});
    case kAllgather:
      return group.allgather(outs, in);
    case kGather:
      return group.gather(outs, in, {.rootRank = call.peer});
    case kScatter:
      return group.scatter(out, ins, {.rootRank = call.peer});
    case kReduceScatter:
      return group.reduce_scatter(out, ins, {.reduceOp = op});
    case kAlltoall:
      return group.alltoall(out, in);
    case kSend:
      return group.send(in, call.peer, 0);
    case kRecv:
      return group.recv(in, call.peer, 0);
    default:
      return group.barrier();
  }
}

void RunProgram(const generated::Program& program) {
  std::vector<GroupPointer> groups;
  groups.reserve(program.groups.size());
  for (const std::vector<int>& members : program.groups)
    groups.push_back(ranktest::NewGroup(members));
  // An older flight recorder adds a group to a map at its first call, with no lock.
  for (const GroupPointer& group : groups) {
    if (TORCH_VERSION_MINOR < 14 && group) group->barrier()->wait();
  }
  std::vector<std::future<void>> threads;
  for (const std::vector<generated::Step>& steps : program.steps[Rank()]) {
    threads.push_back(std::async(std::launch::async, [&] {
      std::multimap<std::size_t, WorkPointer> due;
      for (std::size_t i = 0; i < steps.size() || !due.empty(); ++i) {
        if (i < steps.size())
          due.emplace(i + steps[i].wait_after, Issue(steps[i].call, *groups[steps[i].group]));
        while (auto work = due.extract(i))
          i % 3 == 0 ? work.mapped()->getFuture()->waitAndThrow()
                     : static_cast<void>(work.mapped()->wait());
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

class Generated : public testing::TestWithParam<std::uint32_t> {
  void SetUp() override { RecordProperty("pid", getpid()); }
};
DIST_TEST_P(Generated, Correct) { RunProgram(generated::Generate(GetParam(), WorldSize(), 60)); }
// Fails on purpose, and records whom the report should name.
DIST_TEST_P(Generated, DISABLED_Mutant) {
  generated::Program program = generated::Generate(GetParam(), WorldSize(), 30);
  std::optional<generated::Mutation> mutation;
  for (std::uint32_t seed = GetParam(); !mutation; ++seed)
    mutation = generated::Mutate(program, seed);
  if (Rank() == 0) std::printf("mutated rank %d\n", mutation->rank);
  RunProgram(program);
}
INSTANTIATE_TEST_SUITE_P(Sample, Generated, testing::Range(0U, 12U));

}  // namespace
