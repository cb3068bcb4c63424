// Cases with a process group that go wrong on purpose, or that show their surroundings.

#include <malloc.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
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

DIST_TEST(Peers, OneThrowsWithAWorkInHand) {
  const auto work = Allreduce();
  if (Rank() == 1) static_cast<void>(at::ones({2}).view({3}));
  work->wait();
}

DIST_TEST(Peers, OneNeverComes, WorldSizes(3), Timeout(8s)) {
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
  std::fflush(stdout);
  ASSERT_EQ(std::system("awk '$4 == \"0A\" { print \"listens on \" $2 }' /proc/net/tcp*"), 0);
}

DIST_TEST(Many, RanksReduce, WorldSizes(64)) { Allreduce()->wait(); }

DIST_TEST(Many, CallsInBoundedMemory, WorldSizes(1), Timeout(5min)) {
  const auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  std::vector<at::Tensor> values{at::ones({1})};
  const std::size_t before = heap();
  for (int i = 0; i < 1'000'000; ++i) Group()->allreduce(values)->wait();
  EXPECT_LT(heap() - before, 10U << 20);
}

DIST_TEST(Gpus, GlooOnly, Backends("gloo")) {}
DIST_TEST(Gpus, TooMany, WorldSizes(9)) { EXPECT_TRUE(ranktest::Device().is_cpu()); }

}  // namespace
