// The ways in which one rank can fail a case. All of these fail on purpose.
#include <cstdio>
#include <cstdlib>
#include <future>
#include <vector>

#include <ranktest/torch.h>

namespace {

using ranktest::Group;
using ranktest::Rank;

DIST_TEST(Failure, Assertion, WorldSizes(4)) {
  const int shard_size = Rank() == 1 ? 0 : 8;
  if (shard_size == 0) std::puts("no files left for me");
  ASSERT_GT(shard_size, 0);
  Group()->barrier()->wait();
}

DIST_TEST(Failure, Crash, WorldSizes(4)) {
  if (Rank() == 1) std::abort();
  Group()->barrier()->wait();
}

DIST_TEST(Failure, Exit) {
  ranktest::Barrier();  // Or rank 0 might still be connecting, and get an error of its own.
  if (Rank() == 1) std::exit(0);
}

DIST_TEST(Failure, Timeout, WorldSizes(2), Timeout(4s)) {
  std::promise<void> data_loaded;
  if (Rank() == 0) data_loaded.get_future().wait();
  Group()->barrier()->wait();
}

DIST_TEST(Failure, PartialSkip) {
  if (Rank() == 0) GTEST_SKIP() << "rank 0 only coordinates";
}

}  // namespace
