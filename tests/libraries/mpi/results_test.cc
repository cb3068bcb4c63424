// Correct programs, and what MPI gives them.

#include <complex>
#include <numeric>

#include "tests/libraries/mpi/support.h"

namespace mpi_tests {
namespace {

using Mpi = WithMpi<3>;

Numbers From(int first, std::size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

template <typename T>
T Allreduce(T value, MPI_Datatype type, MPI_Op op) {
  T result{};
  OK(MPI_Allreduce(&value, &result, 1, type, op, kWorld));
  return result;
}

DIST_TEST_F(Mpi, ReducesWithEachKindOfOperator) {
  EXPECT_EQ(Allreduce(Rank() + 2, MPI_INT, MPI_SUM), 9);
  EXPECT_EQ(Allreduce(Rank() + 2.0, MPI_DOUBLE, MPI_PROD), 24);
  EXPECT_EQ(Allreduce(static_cast<std::int16_t>(-Rank()), MPI_SHORT, MPI_MIN), -2);
  EXPECT_EQ(Allreduce(1U << Rank(), MPI_UNSIGNED, MPI_BXOR), 7);
  EXPECT_EQ(Allreduce(1 << Rank(), MPI_INT, MPI_LAND), 1);
  EXPECT_TRUE(Allreduce(Rank() == 1, MPI_CXX_BOOL, MPI_LOR));
  EXPECT_EQ(Allreduce(Rank() + 0.5L, MPI_LONG_DOUBLE, MPI_MAX), 2.5L);
  EXPECT_EQ(Allreduce(std::complex<float>(0, 1), MPI_C_FLOAT_COMPLEX, MPI_PROD),
            std::complex<float>(0, -1));
  struct Located {
    double value;
    int index;
  };
  const Located own{Rank() == 0 ? 1.0 : 5.0, 10 - Rank()};
  EXPECT_EQ(Allreduce(own, MPI_DOUBLE_INT, MPI_MAXLOC).index, 8);
  EXPECT_EQ(Allreduce(own, MPI_DOUBLE_INT, MPI_MINLOC).index, 10);
}

DIST_TEST_F(Mpi, AnOwnOperatorGetsTheRanksInOrder) {
  MPI_Op digits = MPI_OP_NULL;
  OK(MPI_Op_create(
      // NOLINTNEXTLINE(readability-non-const-parameter): MPI has it so.
      [](void* earlier, void* later, int* count,
         MPI_Datatype* /*type*/) {  // NOLINT(readability-non-const-parameter)
        for (int i = 0; i < *count; ++i)
          static_cast<int*>(later)[i] += 10 * static_cast<int*>(earlier)[i];
      },
      0, &digits));
  EXPECT_EQ(Allreduce(Rank() + 1, MPI_INT, digits), 123);
  int value = Rank() + 1;
  OK(MPI_Reduce(Rank() == 2 ? MPI_IN_PLACE : &value, Rank() == 2 ? &value : nullptr, 1, MPI_INT,
                digits, 2, kWorld));
  EXPECT_EQ(value, (Numbers{1, 2, 123}.at(Rank())));
  Numbers parts = From(Rank(), 3);
  OK(MPI_Reduce_scatter_block(MPI_IN_PLACE, parts.data(), 1, MPI_INT, digits, kWorld));
  EXPECT_EQ(parts.front(), 12 + 111 * Rank());
}

DIST_TEST_F(Mpi, ScansAndScattersSums) {
  const int own = Rank() + 1;
  int with_own = 0;
  int without = -1;
  OK(MPI_Scan(&own, &with_own, 1, MPI_INT, MPI_SUM, kWorld));
  OK(MPI_Exscan(&own, &without, 1, MPI_INT, MPI_SUM, kWorld));
  EXPECT_EQ(with_own, (Numbers{1, 3, 6}.at(Rank())));
  EXPECT_EQ(without, (Numbers{-1, 1, 3}.at(Rank())));
  const Numbers counts{1, 0, 2};
  Numbers part(2, -1);
  OK(MPI_Reduce_scatter(From(Rank(), 3).data(), part.data(), counts.data(), MPI_INT, MPI_SUM,
                        kWorld));
  EXPECT_EQ(part, (std::vector<Numbers>{{3, -1}, {-1, -1}, {6, 9}}.at(Rank())));
}

DIST_TEST_F(Mpi, GathersAndScattersPartsOfAnySizeAndPlace) {
  const Numbers counts{2, 0, 1};
  const Numbers offsets{2, 4, 0};
  const int count = counts.at(Rank());
  const Numbers own = From(10 * Rank(), 2);
  Numbers all(4, -1);
  OK(MPI_Allgatherv(own.data(), count, MPI_INT, all.data(), counts.data(), offsets.data(), MPI_INT,
                    kWorld));
  EXPECT_THAT(all, ElementsAre(20, -1, 0, 1));
  // Only the root's arguments for the whole count.
  Numbers at_root(4, -1);
  const bool is_root = Rank() == 1;
  OK(MPI_Gatherv(own.data(), count, MPI_INT, is_root ? at_root.data() : nullptr,
                 is_root ? counts.data() : nullptr, is_root ? offsets.data() : nullptr,
                 is_root ? MPI_INT : MPI_DATATYPE_NULL, 1, kWorld));
  EXPECT_EQ(at_root, is_root ? all : Numbers(4, -1));
  Numbers back = own;
  std::fill_n(back.begin(), count, -1);
  OK(MPI_Scatterv(at_root.data(), counts.data(), offsets.data(), MPI_INT, back.data(), count,
                  MPI_INT, 1, kWorld));
  EXPECT_EQ(back, own);
  Numbers got(3);
  const Numbers ones(3, 1);
  const Numbers backwards{2, 1, 0};
  OK(MPI_Alltoallv(From(10 * Rank(), 3).data(), ones.data(), From(0, 3).data(), MPI_INT, got.data(),
                   ones.data(), backwards.data(), MPI_INT, kWorld));
  EXPECT_THAT(got, ElementsAre(20 + Rank(), 10 + Rank(), Rank()));
}

// The branches are how such programs are written, and get no warning.
DIST_TEST_F(Mpi, WorksInPlace) {
  Numbers all(3, Rank());
  OK(MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all.data(), 1, MPI_INT, kWorld));
  EXPECT_EQ(all, From(0, 3));
  OK(MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all.data(), 1, MPI_INT, kWorld));
  EXPECT_EQ(all, Numbers(3, Rank()));
  int own = 5 + Rank();
  if (Rank() == 0) {
    OK(MPI_Gather(MPI_IN_PLACE, 0, MPI_INT, all.data(), 1, MPI_INT, 0, kWorld));
    EXPECT_THAT(all, ElementsAre(0, 6, 7));
    OK(MPI_Scatter(From(1, 3).data(), 1, MPI_INT, MPI_IN_PLACE, 0, MPI_INT, 0, kWorld));
  } else {
    OK(MPI_Gather(&own, 1, MPI_INT, nullptr, 0, MPI_INT, 0, kWorld));
    OK(MPI_Scatter(nullptr, 0, MPI_INT, &own, 1, MPI_INT, 0, kWorld));
    EXPECT_EQ(own, Rank() + 1);
  }
}

DIST_TEST_F(Mpi, CollectivesThatDoNotBlockEndInAnyOrder) {
  int sum = 1;
  Numbers pair = From(Rank(), 2);
  std::array<MPI_Request, 3> requests{};
  MPI_Datatype two = MPI_DATATYPE_NULL;
  OK(MPI_Type_contiguous(2, MPI_INT, &two));
  OK(MPI_Type_commit(&two));
  OK(MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, kWorld, &requests.at(0)));
  OK(MPI_Ibcast(pair.data(), Rank() == 0 ? 1 : 2, Rank() == 0 ? two : MPI_INT, 2, kWorld,
                &requests.at(1)));
  OK(MPI_Ibarrier(kWorld, &requests.at(2)));
  Wait(std::exchange(requests.at(Rank()), MPI_REQUEST_NULL));
  for (int done = 0; done == 0;) OK(MPI_Testall(3, requests.data(), &done, MPI_STATUSES_IGNORE));
  EXPECT_EQ(sum, 3);
  EXPECT_EQ(pair, From(2, 2));
}

DIST_TEST_F(Mpi, MatchesByTagAndSourceAndKeepsTheOrder) {
  if (Rank() != 0) {
    const Numbers values = From(10 * Rank(), 3);
    std::array requests{StartSend(&values.at(0), 1, 0, 5), StartSend(&values.at(1), 1, 0, 6),
                        StartSend(&values.at(2), 1, 0, 5)};
    OK(MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE));
    return;
  }
  EXPECT_THAT(
      (Numbers{Receive(2, 6), Receive(1, MPI_ANY_TAG), Receive(2, 5), Receive(MPI_ANY_SOURCE, 6),
               Receive(1, 5), Receive(MPI_ANY_SOURCE, MPI_ANY_TAG)}),
      ElementsAre(21, 10, 20, 11, 12, 22));
}

DIST_TEST_F(Mpi, AProbeLeavesTheMessageAndAShortOneTheRest) {
  MPI_Status status{};
  int found = 1;
  OK(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, kWorld, &found, &status));
  EXPECT_EQ(found, 0);
  OK(MPI_Barrier(kWorld));
  if (Rank() == 2) Send(From(1, 2).data(), 2, 0, 9);
  if (Rank() != 0) return;
  while (found == 0) OK(MPI_Iprobe(2, 9, kWorld, &found, MPI_STATUS_IGNORE));
  OK(MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, kWorld, &status));
  int count = 0;
  OK(MPI_Get_count(&status, MPI_INT, &count));
  EXPECT_THAT((Numbers{status.MPI_SOURCE, status.MPI_TAG, count}), ElementsAre(2, 9, 2));
  Numbers got(3, 7);
  Wait(StartReceive(got.data(), 3, 2, 9));
  EXPECT_THAT(got, ElementsAre(1, 2, 7));
}

DIST_TEST_F(Mpi, WaitsForAnyAndCancelsTheRest) {
  const int own = Rank();
  if (own == 2) {
    MPI_Request request = StartSend(&own, 1, 0);
    OK(MPI_Request_free(&request));
  }
  Numbers got(2, 7);
  if (own == 0) {
    std::array requests{StartReceive(&got.at(0), 1, 1), StartReceive(&got.at(1), 1, 2)};
    int index = -1;
    OK(MPI_Waitany(2, requests.data(), &index, MPI_STATUS_IGNORE));
    EXPECT_EQ(index, 1);
    OK(MPI_Cancel(&requests.front()));
    const MPI_Status status = Wait(requests.front());
    OK(MPI_Test_cancelled(&status, &index));
    EXPECT_EQ(index, 1);
    EXPECT_THAT(got, ElementsAre(7, 2));
  }
  OK(MPI_Barrier(kWorld));
}

DIST_TEST_F(Mpi, SplitsAndGroups) {
  MPI_Comm even = MPI_COMM_NULL;
  OK(MPI_Comm_split(kWorld, Rank() % 2, -Rank(), &even));
  int first = Rank();
  OK(MPI_Bcast(&first, 1, MPI_INT, 0, even));
  EXPECT_EQ(first, Rank() == 1 ? 1 : 2);
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm rest = MPI_COMM_NULL;
  const int one = 1;
  OK(MPI_Comm_group(kWorld, &group));
  OK(MPI_Group_excl(group, 1, &one, &group));
  OK(MPI_Comm_create(kWorld, group, &rest));
  int likeness = -1;
  if (rest != MPI_COMM_NULL) MPI_Comm_compare(even, rest, &likeness);
  EXPECT_EQ(likeness, Rank() == 1 ? -1 : MPI_SIMILAR);
  // A message on a copy meets no receive on the original.
  MPI_Comm copy = MPI_COMM_NULL;
  OK(MPI_Comm_dup(MPI_COMM_SELF, &copy));
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Isend(&one, 1, MPI_INT, 0, 0, copy, &request));
  OK(MPI_Iprobe(0, 0, MPI_COMM_SELF, &first, MPI_STATUS_IGNORE));
  EXPECT_EQ(first, 0);
  OK(MPI_Recv(&first, 1, MPI_INT, 0, 0, copy, MPI_STATUS_IGNORE));
  OK(MPI_Comm_free(&copy));
  Wait(request);
}

DIST_TEST_F(Mpi, ThreadsExchangeSideBySide) {
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int tag = 0; tag < 3; ++tag) {
    threads.emplace_back([tag] {
      int value = 10 * Rank() + tag;
      for (int step = 0; step < 9; ++step)
        OK(MPI_Sendrecv_replace(&value, 1, MPI_INT, (Rank() + 1) % 3, tag, (Rank() + 2) % 3, tag,
                                kWorld, MPI_STATUS_IGNORE));
      EXPECT_EQ(value, 10 * Rank() + tag);
    });
  }
}

DIST_TEST_F(MpiPair, TakesMemoryOfAGpuOnceItsStreamIsDone) {
  cudaStream_t stream = NewStream();
  int* const memory = Ints(4);
  OK(cudaMemsetAsync(memory, Rank(), 4, stream));
  OK(cudaStreamSynchronize(stream));
  std::array requests{StartReceive(memory + 1, 1, Other()), StartSend(memory, 1, Other())};
  // The interior may be computed meanwhile.
  OK(cudaMemsetAsync(memory + 2, 0, 8, stream));
  OK(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE));
  OK(cudaMemcpyAsync(memory + 2, memory + 1, 4, cudaMemcpyDefault, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT_EQ(OnHost(memory + 2).front(), Other() * 0x01010101);
  const int seven = 7;
  OK(cudaMemcpy(memory, &seven, sizeof seven, cudaMemcpyHostToDevice));
  OK(MPI_Allreduce(MPI_IN_PLACE, memory, 1, MPI_INT, MPI_SUM, kWorld));
  EXPECT_EQ(OnHost(memory).front(), 14);
}

DIST_TEST_F(MpiPair, ABufferInFlightLeavesItsNeighboursAndOtherReadersAlone) {
  constexpr int kMany = 10'000;
  Numbers all = From(0, std::size_t{3} * kMany);
  std::array requests{StartReceive(&all.at(kMany), kMany, Other()),
                      StartSend(all.data(), kMany, Other()), StartSend(all.data(), 1, Other(), 1)};
  EXPECT_EQ(all.at(kMany - 1), kMany - 1);
  all.at(std::size_t{2} * kMany) = -1;
  OK(cudaMemcpy(Ints(kMany), all.data(), kMany * sizeof(int), cudaMemcpyHostToDevice));
  EXPECT_EQ(Receive(Other(), 1), 0);
  OK(MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE));
  EXPECT_TRUE(std::equal(all.begin(), all.begin() + kMany, all.begin() + kMany));
}

DIST_TEST_F(MpiPair, ASendThatIsOnlyPolledIsBufferedInTheEnd) {
  const int own = Rank();
  MPI_Request request = StartSend(&own, 1, Other());
  for (int done = 0; done == 0;) OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
  EXPECT_EQ(Receive(Other()), Other());
}

DIST_TEST_F(MpiPair, ReturnsErrorsIfAsked) {
  OK(MPI_Comm_set_errhandler(kWorld, MPI_ERRORS_RETURN));
  float value = 0;
  EXPECT_EQ(MPI_Send(&value, 1, MPI_FLOAT, 2, 0, kWorld), MPI_ERR_RANK);
  EXPECT_EQ(MPI_Send(&value, -1, MPI_FLOAT, 0, 0, kWorld), MPI_ERR_COUNT);
  EXPECT_EQ(MPI_Send(&value, 1, MPI_FLOAT, 0, -3, kWorld), MPI_ERR_TAG);
  EXPECT_EQ(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_BAND, kWorld), MPI_ERR_OP);
  EXPECT_EQ(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);
}

DIST_TEST(MpiWithFaults, ASurvivorHearsOfADeath, WorldSizes(2), NoGroup(), KillRank(1, AtCall(2))) {
  OK(MPI_Init(nullptr, nullptr));
  OK(MPI_Comm_set_errhandler(kWorld, MPI_ERRORS_RETURN));
  int value = 0;
  EXPECT_EQ(MPI_Recv(&value, 1, MPI_INT, Other(), 0, kWorld, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
}

}  // namespace
}  // namespace mpi_tests
