// Each of these has one bug, and passes only if the report names it. results_test.cc has their
// correct twins.

#include "tests/libraries/mpi/support.h"

namespace mpi_tests {
namespace {

using MpiBug = WithMpi<2>;

DIST_TEST_F(MpiBug, OneRankLeavesOutACollective,
            ExpectFailure("^Mismatch: .*MPI_Barrier on rank 0; MPI_Finalize on rank 1")) {
  if (Rank() == 0) MPI_Barrier(kWorld);
}

DIST_TEST_F(MpiBug, RootsDiffer, ExpectFailure("^Mismatch: .*the root of MPI_Bcast")) {
  int value = 0;
  MPI_Bcast(&value, 1, MPI_INT, Rank(), kWorld);
}

DIST_TEST_F(MpiBug, TypesOfOneSizeDiffer,
            ExpectFailure("^Mismatch: .*int32 on rank 0; float32 on rank 1")) {
  int value = 0;
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, Rank() == 0 ? MPI_INT : MPI_FLOAT, MPI_SUM, kWorld);
}

DIST_TEST_F(
    MpiBug, APartIsLongerThanItsPlace,
    ExpectFailure(
        "^Mismatch: in MPI_Gather, rank 1 sends 2 int32 elements to rank 0, which expects 1")) {
  const Numbers own(2);
  Numbers all(2);
  MPI_Gather(own.data(), Rank() + 1, MPI_INT, all.data(), 1, MPI_INT, 0, kWorld);
}

DIST_TEST_F(MpiBug, TheCountIsOfTheWholeBuffer,
            ExpectFailure("^Misuse: .*MPI_Allgather.*one rank's part")) {
  const int own = 0;
  Numbers all(4);
  MPI_Allgather(&own, 1, MPI_INT, all.data(), 2, MPI_INT, kWorld);
}

DIST_TEST_F(MpiBug, AMessageIsTruncated,
            ExpectFailure("^Mismatch: rank 0 sends 2 .*room for 1, so the message is truncated")) {
  if (Rank() == 0) Send(Numbers(2).data(), 2, 1);
  if (Rank() == 1) Receive(MPI_ANY_SOURCE);
}

DIST_TEST_F(MpiBug, AMessageIsReceivedAsAnotherType,
            ExpectFailure("^Mismatch: .*receives them as int32")) {
  const float value = 1;
  if (Rank() == 0) MPI_Send(&value, 1, MPI_FLOAT, 1, 0, kWorld);
  if (Rank() == 1) Receive(0);
}

DIST_TEST_F(MpiBug, TagsDiffer,
            ExpectFailure("^Deadlock: .*MPI_Send .* to 1 tag 1 .*MPI_Recv .* from 0 tag 2")) {
  if (Rank() == 0) Send(0, 1, 1);
  if (Rank() == 1) Receive(0, 2);
}

DIST_TEST_F(MpiBug, BothSendFirst, ExpectFailure("^Portability: .*only if MPI buffers")) {
  Send(Rank(), Other());
  EXPECT_EQ(Receive(Other()), Other());
}

DIST_TEST_F(MpiBug, BothSendFirstSynchronously, ExpectFailure("^Deadlock: .*MPI_Ssend")) {
  const int own = Rank();
  MPI_Ssend(&own, 1, MPI_INT, Other(), 0, kWorld);
  Receive(Other());
}

DIST_TEST_F(MpiBug, AMessageIsNeverReceived,
            ExpectFailure("^Misuse: rank 1 has never received the message of rank 0")) {
  if (Rank() == 0) Send(0, 1);
}

DIST_TEST_F(MpiBug, ARequestIsNeverCompleted,
            ExpectFailure("^Misuse: rank 0 never completed the request of call 2 .MPI_Isend")) {
  static const int value = 0;
  if (Rank() == 0) StartSend(&value, 1, 1);
  if (Rank() == 1) Receive(0);
}

DIST_TEST_F(MpiBug, ASendBufferChanges,
            ExpectFailure("^Misuse: .*something wrote to the buffer of .*MPI_Isend")) {
  int value = 0;
  const MPI_Request request = StartSend(&value, 1, Other());
  value = Receive(Other()) + 1;
  Wait(request);
}

DIST_TEST_F(MpiBug, AReceiveBufferIsWritten,
            ExpectFailure("^Misuse: .*something wrote to the buffer of .*MPI_Irecv")) {
  int value = 0;
  const MPI_Request request = StartReceive(&value, 1, Other());
  value = 0;
  Send(1, Other());
  Wait(request);
}

DIST_TEST_F(MpiBug, AReceiveBufferIsSentOn,
            ExpectFailure("^Misuse: .*MPI_Send .* read the buffer of .*MPI_Irecv")) {
  int value = 0;
  const MPI_Request request = StartReceive(&value, 1, Other());
  Send(&value, 1, Other());
  Wait(request);
}

DIST_TEST_F(MpiBug, AReceiveBufferIsUploaded,
            ExpectFailure("^Race: .*the buffer of MPI_Irecv is used before its wait.*cudaMemcpy")) {
  int value = 0;
  const MPI_Request request = StartReceive(&value, 1, Other());
  Send(1, Other());
  OK(cudaMemcpy(Ints(1), &value, sizeof value, cudaMemcpyHostToDevice));
  OK(cudaDeviceSynchronize());
  Wait(request);
}

// TSan objects to a report from the handler of a SIGSEGV.
#if !UNDER_TSAN
DIST_TEST_F(MpiBug, ALargeReceiveBufferIsRead,
            ExpectFailure("^Race: .*the buffer of MPI_Irecv is used before its wait.*the host")) {
  Numbers values(10'000);
  const MPI_Request request = StartReceive(values.data(), 10'000, Other());
  Send(values.at(5'000), Other());
  Wait(request);
}
#endif

DIST_TEST_F(MpiPair, ASmallReceiveBufferHoldsNoOldValueUntilItsWait) {
  int value = 1;
  const MPI_Request request = StartReceive(&value, 1, Other());
  Send(1, Other());
  OK(MPI_Barrier(kWorld));
  EXPECT_NE(value, 1);
  Wait(request);
  EXPECT_EQ(value, 1);
}

DIST_TEST_F(MpiBug, BuffersAreOneWithoutInPlace,
            ExpectFailure("^Misuse: .*MPI_Allreduce.*overlap")) {
  int value = 0;
  MPI_Allreduce(&value, &value, 1, MPI_INT, MPI_SUM, kWorld);
}

DIST_TEST_F(
    MpiBug, ItGetsMemoryBeforeItsStreamIsDone,
    ExpectFailure("^Race: .*MPI_Allreduce gets int32.1. while stream 1.*Synchronize stream 1")) {
  int* const memory = Ints(1);
  int sum = 0;
  OK(cudaMemsetAsync(memory, 0, sizeof(int), NewStream()));
  MPI_Allreduce(memory, &sum, 1, MPI_INT, MPI_SUM, kWorld);
}

DIST_TEST_F(MpiBug, AWaitForTheGpuIsNoWaitForTheRequest,
            ExpectFailure("^Race: .*MPI_Irecv is used before its wait.*cudaMemcpy")) {
  int* const memory = Ints(1);
  const MPI_Request request = StartReceive(memory, 1, Other());
  Send(1, Other());
  OK(cudaDeviceSynchronize());
  OnHost(memory);
  Wait(request);
}

DIST_TEST_F(MpiBug, ACountIsInBytes,
            ExpectFailure("^Misuse: .*16 bytes from byte 0 of an allocation of 4 bytes")) {
  MPI_Bcast(Ints(1), sizeof(int), MPI_INT, 0, kWorld);
}

DIST_TEST_F(MpiBug, ADeadlockSpansMpiNcclAndAStream,
            ExpectFailure("^Deadlock: .*waits in cudaStreamSynchronize.*ncclAllReduce.*MPI_Recv")) {
  ncclComm_t comm = cuda_tests::ConnectedWorld();
  int* const memory = Ints(1);
  if (Rank() == 1) Receive(0);
  OK(ncclAllReduce(memory, memory, 1, ncclInt, ncclSum, comm, nullptr));
  OK(cudaStreamSynchronize(nullptr));
  if (Rank() == 0) Send(0, 1);
}

DIST_TEST_F(MpiBug, AFunctionComesTooLate,
            ExpectFailure("^Misuse: .*MPI_Finalize.* was called after MPI_Finalize")) {
  OK(MPI_Finalize());
}

DIST_TEST(MpiStart, OneRankNeverStartsIt, WorldSizes(2), NoGroup(),
          ExpectFailure("^Deadlock: .*MPI_Init")) {
  if (Rank() == 0) MPI_Init(nullptr, nullptr);
}

}  // namespace
}  // namespace mpi_tests
