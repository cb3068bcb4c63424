// Cases with a process group that go wrong on purpose, or that show their surroundings.

#include <malloc.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <future>

#include <ATen/Parallel.h>
#include <ranktest/torch.h>

#include "tests/subjects/mishaps.h"

namespace {

using ranktest::Group;
using ranktest::Rank;

c10::intrusive_ptr<c10d::Work> Allreduce() {
  std::vector<at::Tensor> values{at::ones({4})};
  return Group()->allreduce(values);
}

DIST_TEST(Peers, OneAsserts, WorldSizes(3)) {
  ASSERT_NE(Rank(), 1);
  Allreduce()->wait();
}

DIST_TEST(Peers, OneCrashes, WorldSizes(3)) {
  if (Rank() == 1) DEREFERENCE_NULL();  // <null>
  Allreduce()->wait();                  // <peers of null>
}

DIST_TEST(Peers, OneExits, WorldSizes(3)) {
  Allreduce()->wait();
  if (Rank() == 1) std::exit(0);
  Allreduce()->wait();
}

DIST_TEST(Peers, OneIsKilledAndTheOthersDieOfIt, WorldSizes(3)) {
  ranktest::Barrier();
  if (Rank() == 1) std::raise(SIGKILL);
  try {
    Allreduce()->wait();
  } catch (const std::exception&) {
    Rank() == 0 ? _exit(1) : std::abort();
  }
}

DIST_TEST(Peers, RankZeroDiesAndTheStoreLivesOn, WorldSizes(3), Rendezvous("tcp")) {
  if (Rank() == 0) _exit(3);
  ranktest::Store()->get("never set");
}

DIST_TEST(Peers, OneCrashesBeforeSettingAKey, WorldSizes(3), Rendezvous("file")) {
  ranktest::Barrier();
  if (Rank() == 1) std::abort();
  ranktest::Store()->get("never set");
}

DIST_TEST(Peers, OneThrowsWithAWorkInHand) {
  const auto work = Allreduce();
  if (Rank() == 1) static_cast<void>(at::ones({2}).view({3}));
  work->wait();
}

DIST_TEST(Peers, OneNeverComes, WorldSizes(3), Timeout(3s)) {
  Allreduce()->wait();
  if (Rank() == 1) SleepForEver();
  Allreduce()->wait();  // <hung>
}

DIST_TEST(Peers, WaitOnANullWork) {
  std::vector<at::Tensor> values{at::ones({4})};
  Group()->allreduce(values, {.asyncOp = false})->wait();
}

void UseThreadPools() {
  const at::Tensor weights = at::ones({1024, 1024}).requires_grad_();
  weights.matmul(weights).sum().backward();
  std::promise<void> launched;
  at::launch([&] { launched.set_value(); });
  launched.get_future().wait();
}
TEST(Pools, InAPlainTest) { UseThreadPools(); }
DIST_TEST(Pools, OnRanks) {
  UseThreadPools();
  Allreduce()->wait();
}
// The pools' idle threads must not hide the deadlock.
DIST_TEST(PoolsThen, Deadlock) {
  UseThreadPools();
  Rank() == 0 ? ranktest::Barrier() : static_cast<void>(Allreduce()->wait());
}

DIST_TEST(Shows, SeedAndThreads) {
  std::printf("seed %ju, threads %d\n",
              at::globalContext().defaultGenerator(at::kCPU).current_seed(), at::get_num_threads());
}

DIST_TEST(Shows, Listeners, WorldSizes(4)) {
  const auto pair = ranktest::NewGroup({0, 1});
  Allreduce()->wait();
  if (Rank() != 0) return;
  // On a host of its own, these are all of ranktest's making.
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream sockets(table);
    for (std::string slot, local, remote, state, rest;
         sockets >> slot >> local >> remote >> state;) {
      if (state == "0A") std::printf("listens on %s\n", local.c_str());
      std::getline(sockets, rest);
    }
  }
}

DIST_TEST(Many, RanksReduce, WorldSizes(64)) { Allreduce()->wait(); }

DIST_TEST(Polling, ForACountThatNeverComes, Timeout(2s)) {
  ranktest::Store()->add("arrived", 1);
  while (ranktest::Store()->add("arrived", 0) != 3) usleep(1000);
}

// Each process that uses OpenMP gets a file in /dev/shm, which _exit() leaves there.
DIST_TEST(Children, UseOpenMp) {
  const auto use = [] {
    at::set_num_threads(1);
    std::printf("process %d.\n", getpid());
    return std::filesystem::exists("/dev/shm/__KMP_REGISTERED_LIB_" + std::to_string(getpid()) +
                                   "_" + std::to_string(getuid()));
  };
  if (fork() == 0) _exit(use() ? 0 : 1);
  int status = 0;
  wait(&status);
  if (!use() || status != 0) GTEST_SKIP() << "this OpenMP makes no such file";
}

DIST_TEST(Many, CallsInBoundedMemory, WorldSizes(1), Timeout(5min)) {
  const auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  std::vector<at::Tensor> values{at::ones({1})};
  const auto heap_after = [&](int calls) {
    for (int i = 0; i < calls; ++i) Group()->allreduce(values)->wait();
    return heap();
  };
  // What is bounded fills up first. Then ten bytes a call would show.
  const std::size_t before = heap_after(20'000);
  EXPECT_LT(heap_after(40'000), before + 400'000);
}

// Passes a column of a matrix as the inputs or outputs of a call. Gloo may refuse it; otherwise it
// must give what it gives for contiguous tensors, and leave the other columns alone.
class Gaps : public testing::TestWithParam<std::tuple<std::string, bool>> {
 protected:
  using Tensors = std::vector<at::Tensor>;

  static at::Tensor Call(bool with_gaps) {
    const auto& [name, on_inputs] = GetParam();
    const at::Tensor memory = at::arange(48.0).view({6, 4, 2}) + 100 * Rank();
    const auto take = [&](std::int64_t index, std::int64_t size, bool gaps) {
      return gaps && with_gaps ? memory[index].select(1, 0).narrow(0, 0, size)
                               : memory[index].select(1, 0).narrow(0, 0, size).clone();
    };
    Tensors in{take(0, 2, on_inputs), take(1, 2, on_inputs), take(2, 4, on_inputs)};
    Tensors out{take(3, 2, !on_inputs), take(4, 2, !on_inputs), take(5, 4, !on_inputs)};
    Issue(name, in, out)->wait();
    return at::cat({at::cat(in), at::cat(out), memory.select(2, 1).flatten()});
  }

  static c10::intrusive_ptr<c10d::Work> Issue(const std::string& name, Tensors in, Tensors out) {
    c10d::Backend& gloo = *Group()->getDefaultBackend();
    Tensors one_in{in[0]};
    Tensors one_out{out[0]};
    std::vector<Tensors> ins{{in[0], in[1]}};
    std::vector<Tensors> outs{{out[0], out[1]}};
    std::vector<Tensors> none;
    std::vector<std::int64_t> even;
    if (name == "allreduce") return gloo.allreduce(one_in);
    if (name == "allreduce_coalesced") return gloo.allreduce_coalesced(ins[0]);
    if (name == "broadcast") return gloo.broadcast(one_in);
    if (name == "reduce") return gloo.reduce(one_in);
    if (name == "allgather") return gloo.allgather(outs, one_in);
    if (name == "all_gather_single") return gloo._allgather_base(out[2], in[0]);
    if (name == "gather") return gloo.gather(Rank() == 0 ? outs : none, one_in);
    if (name == "scatter") return gloo.scatter(one_out, Rank() == 0 ? ins : none);
    if (name == "reduce_scatter") return gloo.reduce_scatter(one_out, ins);
    if (name == "reduce_scatter_single") return gloo._reduce_scatter_base(out[0], in[2]);
    if (name == "alltoall") return gloo.alltoall(outs[0], ins[0]);
    return gloo.alltoall_base(out[2], in[2], even, even);
  }
};

DIST_TEST_P(Gaps, AreRefusedOrHarmless, WorldSizes(2), Backends("gloo")) {
  try {
    const at::Tensor with_gaps = Call(true);
    EXPECT_THAT(with_gaps, ranktest::TensorEq(Call(false)));
  } catch (const c10::Error& error) {
    GTEST_SKIP() << error.what_without_backtrace();
  }
}
INSTANTIATE_TEST_SUITE_P(In, Gaps,
                         testing::Combine(testing::Values("allreduce", "allreduce_coalesced",
                                                          "broadcast", "reduce", "allgather",
                                                          "all_gather_single", "gather", "scatter",
                                                          "reduce_scatter", "reduce_scatter_single",
                                                          "alltoall", "all_to_all_single"),
                                          testing::Bool()));

DIST_TEST(Gpus, GlooOnly, Backends("gloo")) {}
DIST_TEST(Gpus, TooMany, WorldSizes(9)) { EXPECT_TRUE(ranktest::Device().is_cpu()); }

void ShowWhatIsKept() {
  testing::Test::RecordProperty("pid", getpid());
  testing::Test::RecordProperty("drawn", std::to_string(at::rand({1}).item<float>()));
  EXPECT_TRUE(ranktest::Calls().empty());
  EXPECT_FALSE(ranktest::Store()->check({"litter"}));
  ranktest::Group()->barrier()->wait();
  ranktest::NewGroup({0, 1})->barrier()->wait();
  ranktest::Store()->add("litter", 1);
}

DIST_TEST(KeptGroup, First) { ShowWhatIsKept(); }
DIST_TEST(KeptGroup, Second) { ShowWhatIsKept(); }
DIST_TEST(KeptGroup, ThenDeadlocks) {
  if (ranktest::Rank() == 0) ranktest::Group()->barrier()->wait();
}

}  // namespace
