// Cases that hold on to much, or for long.

#include <unistd.h>

#include <filesystem>
#include <thread>

#include <ranktest/torch.h>

namespace holding {
namespace {

using ranktest::Group;
using ranktest::Rank;
using Tensors = std::vector<at::Tensor>;
using Work = c10::intrusive_ptr<c10d::Work>;

Work Sum(c10d::ProcessGroup& group) {
  Tensors values{at::ones({4})};
  return group.allreduce(values);
}

// ---- From one case to the next, under reuse ----

class Holds : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Twice, Holds, testing::Range(0, 2));

DIST_TEST_P(Holds, AWork) {
  static Work last;
  last = Sum(*Group());
  last->wait();
}

DIST_TEST_P(Holds, ASubgroup) {
  static const auto group = ranktest::NewGroup({0, 1});
  Sum(*group)->wait();
}

DIST_TEST_P(Holds, TheGroupOnOneRank) {
  static const auto group = Rank() == 0 ? Group() : nullptr;
  Sum(group ? *group : *Group())->wait();
}

DIST_TEST_P(Holds, TheStore) {
  static const auto store = ranktest::Store();
  EXPECT_EQ(store->add("visits of rank " + std::to_string(Rank()), 1), 1);
}

Work earlier;
DIST_TEST(Stale, Prepares) { (earlier = Sum(*Group()))->wait(); }
DIST_TEST(Stale, WaitsForTheWrongWork) {
  const Work never_awaited = Sum(*Group());
  if (earlier) earlier->wait();
}

// ---- Much at once ----

std::ptrdiff_t Threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

class Polled : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Tags, Polled, testing::Values(1, 300));

// The last is sent first, where tags allow that.
DIST_TEST_P(Polled, TransfersShareThreads, WorldSizes(2)) {
  constexpr int kTransfers = 300;
  const at::Tensor values = at::arange(kTransfers).mul(Rank()).view({kTransfers, 1});
  std::vector<Work> works;
  const std::ptrdiff_t before = Threads();
  for (int i = 0; i < kTransfers && Rank() == 0; ++i) {
    Tensors one{values[i]};
    EXPECT_FALSE(works.emplace_back(Group()->recv(one, 1, i % GetParam()))->isCompleted());
  }
  EXPECT_LT(Threads() - before, 20);
  ranktest::Barrier();
  for (int turn = 0; turn < kTransfers; ++turn) {
    const int i = GetParam() == 1 ? turn : kTransfers - 1 - turn;
    Tensors one{values[i]};
    if (Rank() == 1) Group()->send(one, 0, i % GetParam())->wait();
    while (Rank() == 0 && !works[static_cast<std::size_t>(i)]->isCompleted())
      std::this_thread::yield();
  }
  EXPECT_THAT(values.view(-1), ranktest::TensorEq(at::arange(kTransfers)));
}

DIST_TEST(Large, Nothing) { const at::Tensor unused = at::ones({130 << 20}, at::kChar); }
DIST_TEST(Large, SmallIntegersDifferAtTheEnd) {
  const at::Tensor tensor = at::ones({130 << 20}, at::kChar);
  tensor[-1] = Rank();
  EXPECT_SAME_ON_ALL_RANKS(tensor);
}

}  // namespace
}  // namespace holding
