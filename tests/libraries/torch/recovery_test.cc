// What the survivors of an injected fault see of a real group. These pass.
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include <ranktest/ranktest.h>
#include <ranktest/torch.h>

namespace {

using ranktest::Group;
using ranktest::Rank;

float Sum(c10d::ProcessGroup& group) {
  std::vector<at::Tensor> values{at::ones({64}, ranktest::Device())};
  group.allreduce(values)->wait();
  return values[0][0].item<float>();
}

void Regroup() {
  std::vector<int> survivors;
  for (int rank = 0; rank < ranktest::WorldSize(); ++rank) {
    if (rank != 1) survivors.push_back(rank);
  }
  ranktest::Barrier();
  EXPECT_EQ(Sum(*ranktest::NewGroup(survivors)), survivors.size());
}

DIST_TEST(Recovery, AKilledPeerIsAnError, WorldSizes(2, 3, 8), KillRank(1, AtCall(2))) {
  EXPECT_EQ(Sum(*Group()), ranktest::WorldSize());
  EXPECT_THROW(Sum(*Group()), std::exception);
  Regroup();
}

DIST_TEST(Recovery, AFutureGetsTheError, WorldSizes(4), KillRank(1, AtCall(1))) {
  std::vector<at::Tensor> values{at::ones({64}, ranktest::Device())};
  EXPECT_THROW(Group()->allreduce(values)->getFuture()->waitAndThrow(), std::exception);
  Regroup();
}

DIST_TEST(Recovery, AFrozenPeerIsATimeout, WorldSizes(2, 3), FreezeRank(1, AtCall(1)),
          GroupTimeout(500ms)) {
  EXPECT_THROW(Sum(*Group()), std::exception);
  ranktest::Barrier();
}

DIST_TEST(Recovery, AReceiveFromAFrozenPeerTimesOut, WorldSizes(2), FreezeRank(1, AtCall(1)),
          GroupTimeout(200ms)) {
  std::vector<at::Tensor> values{at::ones({1}, ranktest::Device())};
  EXPECT_THROW((Rank() == 0 ? Group()->recv(values, 1, 0) : Group()->send(values, 0, 0))->wait(),
               std::exception);
}

// As a connection is whose peer has died a moment ago, before Gloo has heard of it. Gloo tries
// again until it does, which here is its timeout.
void BreakConnectionsForWriting() {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    int protocol = 0;
    socklen_t size = sizeof protocol;
    if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 && protocol == IPPROTO_TCP)
      shutdown(fd, SHUT_WR);
  }
}

DIST_TEST(Recovery, WritingToALostPeerIsAnErrorAndNoSignal, WorldSizes(2), Rendezvous("file"),
          Backends("gloo"), FreezeRank(1, AtCall(1)), GroupTimeout(200ms)) {
  ranktest::Barrier();
  BreakConnectionsForWriting();
  EXPECT_THROW(Sum(*Group()), std::exception);
}

DIST_TEST(Recovery, TheTestsOwnBrokenPipeIsStillACrash, WorldSizes(1),
          ExpectFailure("rank 0 died of SIGPIPE")) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  close(ends[0]);
  EXPECT_EQ(write(ends[1], "x", 1), -1);
}

DIST_TEST(Recovery, ALatePeerIsWaitedFor, WorldSizes(2), DelayRank(1, AtCall(1), 200ms)) {
  EXPECT_EQ(Sum(*Group()), 2);
}

DIST_TEST(Recovery, AnUnhandledErrorFails, WorldSizes(2), KillRank(1, AtCall(1)),
          ExpectFailure("On rank 0:.*exception")) {
  Sum(*Group());
}

}  // namespace
