// Tests for mpirun, with a main() that starts MPI. They are built with ranktest_distribute(), and
// with DIST_TEST in their place.

#include <mpi.h>

#include <cstdlib>

#include <ranktest/ranktest.h>

#ifdef PLAIN_TESTS
#define MPI_TEST(name) TEST(Ring, name)
#else
#define MPI_TEST(name) DIST_TEST(Ring, name, WorldSizes(3), NoGroup())
#endif

namespace {

MPI_Comm ring = MPI_COMM_NULL;
int rank = 0;
int size = 0;
int tests_run = 0;

MPI_TEST(Sums) {
  int sum = 1;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, ring);
  EXPECT_EQ(sum, 3);
  EXPECT_STREQ(std::getenv("OMPI_COMM_WORLD_SIZE"), "3");
  EXPECT_EQ(++tests_run, 1);
}

MPI_TEST(FailsOnOneRank) { EXPECT_NE(rank, 1); }

MPI_TEST(Deadlocks) {
  MPI_Recv(&tests_run, 1, MPI_INT, (rank + 1) % size, 0, ring, MPI_STATUS_IGNORE);
}

MPI_TEST(HasFreshRanks) { EXPECT_EQ(++tests_run, 1); }

#ifndef PLAIN_TESTS
TEST(Plain, HasAWorldOfOne) {
  int sum = 5;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, ring);
  EXPECT_EQ(sum, 5);
}
#endif

class PerRank : public testing::TestWithParam<int> {};
TEST_P(PerRank, Exists) {}
INSTANTIATE_TEST_SUITE_P(, PerRank,
                         testing::Range(0, std::getenv("ONE_TEST_PER_RANK") != nullptr && size > 1
                                               ? size
                                               : 1));

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_dup(MPI_COMM_WORLD, &ring);
  MPI_Comm_rank(ring, &rank);
  MPI_Comm_size(ring, &size);
#ifdef PLAIN_TESTS
  if (size < 2) MPI_Abort(ring, 1);
#endif
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
