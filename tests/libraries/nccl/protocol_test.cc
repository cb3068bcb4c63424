// When NCCL's calls block, and what a communicator that does not block asks of its user. Each case
// with a bug expects its failure, and has a correct twin.

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {
namespace {

class Protocol : public testing::Test {
 protected:
  ncclResult_t Sum(const int* from, int* to, cudaStream_t on) const {
    return ncclAllReduce(from, to, 1, ncclInt, ncclSum, comm, on);
  }
  ncclResult_t Sum() const { return Sum(first, first, stream); }
  ncclResult_t Pass(int to) const {
    return Rank() == to ? ncclRecv(first, 1, ncclInt, 1 - to, comm, stream)
                        : ncclSend(first, 1, ncclInt, to, comm, stream);
  }
  int Fetch(const int* value, cudaStream_t on) const {
    OK(cudaMemcpyAsync(fetched, value, sizeof(int), cudaMemcpyDeviceToHost, on));
    OK(cudaStreamSynchronize(on));
    return *fetched;
  }

  // Rank 1 makes the call only after that of rank 0 has returned.
  static void InTurn(const std::function<void()>& call) {
    if (Rank() == 1) ranktest::Barrier();
    call();
    if (Rank() == 0) ranktest::Barrier();
  }

  void BeginToConnect() {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, SharedId(), Rank(), &config), ncclInProgress);
  }
  static void AwaitReady(ncclComm_t polled) {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress) ASSERT_EQ(ncclCommGetAsyncError(polled, &state), ncclSuccess);
    OK(state);
  }
  void ConnectWithoutBlocking() {
    BeginToConnect();
    AwaitReady(comm);
  }

  ncclComm_t comm = nullptr;
  cudaStream_t stream = NewStream();
  int* first = Ints(1, 1);
  int* second = Ints(1);
  int* fetched = Pinned(1);
};
using ProtocolBug = Protocol;

DIST_TEST_F(ProtocolBug, AFirstSendBlocks, ExpectFailure("Deadlock: .*A first call blocks")) {
  comm = ConnectedWorld();
  InTurn([&] { Pass(1); });
}

DIST_TEST_F(ProtocolBug, AFirstCollectiveMayBlock,
            ExpectFailure("Portability: .*NCCL_RUNTIME_CONNECT")) {
  comm = World();
  InTurn([&] { Sum(); });
}

DIST_TEST_F(Protocol, LaterCallsDoNotBlock) {
  comm = ConnectedWorld();
  OK(Pass(1));
  InTurn([&] {
    OK(Pass(1));
    OK(Sum());
  });
  EXPECT_EQ(Fetch(first, stream), 2);
}

DIST_TEST_F(ProtocolBug, AWrongPeerIsNamed, WorldSizes(3),
            ExpectFailure("Member 0 sends to member 1, and member 1 receives from member 2")) {
  comm = World();
  if (Rank() == 0) ncclSend(first, 1, ncclInt, 1, comm, stream);
  if (Rank() == 1) ncclRecv(first, 1, ncclInt, 2, comm, stream);
  ranktest::Barrier();
}

DIST_TEST_F(ProtocolBug, DestroyingMayBlock,
            ExpectFailure("Portability: .*ncclCommDestroy waits")) {
  comm = ConnectedWorld();
  InTurn([&] { ncclCommDestroy(comm); });
}

DIST_TEST_F(Protocol, AfterFinalizingItDoesNot) {
  comm = ConnectedWorld();
  OK(ncclCommFinalize(comm));
  EXPECT_EQ(ncclCommFinalize(comm), ncclInvalidArgument);
  InTurn([&] { OK(ncclCommDestroy(comm)); });
}

DIST_TEST_F(ProtocolBug, ItIsDestroyedTwice,
            ExpectFailure("^Misuse: .*has been destroyed.*That was at protocol_test")) {
  comm = ConnectedWorld();
  OK(ncclCommDestroy(comm));
  ncclCommDestroy(comm);
}

DIST_TEST_F(ProtocolBug, AWindowIsForAllMembers,
            ExpectFailure("Portability: .*ncclCommWindowRegister")) {
  comm = World();
  ncclWindow_t window = nullptr;
  if (Rank() == 0) ncclCommWindowRegister(comm, first, sizeof(int), &window, 0);
  ranktest::Barrier();
}

DIST_TEST_F(ProtocolBug, CallsOfAGroupDoNotFeedEachOther,
            ExpectFailure("shares bytes with an earlier ncclAllReduce of its group call")) {
  comm = World();
  ncclGroupStart();
  Sum(first, second, stream);
  Sum(second, Ints(1), stream);
  ncclGroupEnd();
}

DIST_TEST_F(Protocol, TheyMayShareAnInput) {
  comm = World();
  int* const third = Ints(1);
  OK(ncclGroupStart());
  OK(Sum(first, second, stream));
  OK(Sum(first, third, stream));
  OK(ncclGroupEnd());
  EXPECT_EQ(Fetch(second, stream) + Fetch(third, stream), 4);
}

DIST_TEST_F(ProtocolBug, AnEventWithinAGroupComesBeforeItsCalls,
            ExpectFailure("Race: .*Move it after ncclGroupEnd")) {
  comm = World();
  cudaStream_t user = NewStream();
  ncclGroupStart();
  Sum();
  MakeWait(user, stream);
  ncclGroupEnd();
  Fetch(first, user);
}

DIST_TEST_F(ProtocolBug, TwoCommunicatorsNeedOneOrder,
            ExpectFailure("Portability: .*different orders")) {
  const std::array comms{ConnectedWorld(), ConnectedWorld()};
  for (const int i : {Rank(), 1 - Rank()}) {
    int* const own = i == 0 ? first : second;
    std::thread([&, gpu = Rank()] {
      OK(cudaSetDevice(gpu));
      ncclAllReduce(own, own, 1, ncclInt, ncclSum, comms.at(static_cast<std::size_t>(i)),
                    NewStream());
    }).join();
  }
}

DIST_TEST_F(ProtocolBug, WithoutBlockingACallNeedsAPollBeforeIt,
            ExpectFailure("Misuse: .*whose ncclCommInitRank may still be in progress")) {
  BeginToConnect();
  int size = 0;
  EXPECT_EQ(ncclCommCount(comm, &size), ncclInvalidArgument);
  EXPECT_EQ(Sum(), ncclInvalidArgument);
  AwaitReady(comm);
}

DIST_TEST_F(ProtocolBug, WithoutBlockingTheStreamNeedsOneToo,
            ExpectFailure("Race: .*Poll that before you use the stream")) {
  ConnectWithoutBlocking();
  Sum();
  Fetch(first, stream);
  AwaitReady(comm);
}

DIST_TEST_F(ProtocolBug, WithoutBlockingAThreadsDefaultStreamIsAnother,
            ExpectFailure("Race: .*a thread of its own")) {
  ConnectWithoutBlocking();
  Sum(first, first, cudaStreamPerThread);
  AwaitReady(comm);
  Fetch(first, cudaStreamPerThread);
}

DIST_TEST_F(Protocol, WithAPollAfterEachCallAllIsWell) {
  ConnectWithoutBlocking();
  ncclComm_t parent = std::exchange(comm, nullptr);
  ncclCommSplit(parent, 0, Rank(), &comm, nullptr);
  EXPECT_EQ(comm, nullptr);
  AwaitReady(parent);
  for (int round = 0; round < 2; ++round) {
    OK(ncclGroupStart());
    OK(Sum());
    EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
    AwaitReady(comm);
  }
  EXPECT_EQ(Fetch(first, stream), 4);
  ncclCommFinalize(comm);
  AwaitReady(comm);
  OK(ncclCommDestroy(comm));
}

// As a program's macro for errors does.
DIST_TEST_F(ProtocolBug, TheExitAfterAMisuseIsNoSecondFailure,
            ExpectFailure("^Misuse: .*runs past")) {
  comm = World();
  if (ncclAllReduce(first, first, 2, ncclInt, ncclSum, comm, stream) != ncclSuccess) std::exit(1);
}

}  // namespace
}  // namespace cuda_tests
