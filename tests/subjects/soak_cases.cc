// For ci/soak, which repeats one case and watches the supervisor.

#include <malloc.h>

#include <cstdio>

#include <ranktest/torch.h>

namespace {

DIST_TEST(Soak, Empty, WorldSizes(4)) {}

// A plain test, so it runs in the supervisor, once per repeat.
TEST(Soak, Footprint) {
  const auto descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  const struct mallinfo2 heap = mallinfo2();
  std::printf("footprint %td %zu\n", descriptors, (heap.uordblks + heap.hblkhd) >> 10);
}

class Tcp : public testing::TestWithParam<int> {};
DIST_TEST_P(Tcp, HasItsOwnStore, Rendezvous("tcp")) {
  EXPECT_LE(ranktest::Store()->add("arrived", 1), ranktest::WorldSize());
  ranktest::Group()->barrier()->wait();
}
INSTANTIATE_TEST_SUITE_P(Many, Tcp, testing::Range(0, 32));

}  // namespace
