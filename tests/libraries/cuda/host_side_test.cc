// The host's side of a race on pinned memory. Each case with a bug expects its failure, and has a
// correct twin.

#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <mutex>
#include <numeric>

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {
namespace {

constexpr const char* kRaceWithHost = "^Race: .*the host uses";
constexpr std::size_t kIntsInPage = 1024;

int Read(const volatile int* value) { return *value; }

class HostSide : public OneRank {
 protected:
  void SetUp() override {
    std::fill_n(host, kInts, 0);
    OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets.data()));
  }
  void Download(int* to, std::size_t count) const {
    OK(cudaMemcpyAsync(to, sevens, count * sizeof(int), cudaMemcpyDeviceToHost, stream));
  }
  // The first two of each four.
  void DownloadRows() const {
    OK(cudaMemcpy2DAsync(host, 16, sevens, 8, 8, 600, cudaMemcpyDeviceToHost, stream));
  }

  static constexpr std::size_t kInts = 4 * kIntsInPage;
  int* const sevens = Ints(kInts, 7);
  int* const host = Pinned(kInts);
  cudaStream_t stream = NewStream();
  std::array<int, 2> sockets{};
};

DIST_TEST_F(HostSide, AnEarlierHostFunctionHidesNoRace, ExpectFailure(kRaceWithHost)) {
  OK(cudaLaunchHostFunc(stream, [](void*) {}, nullptr));
  Download(host, kInts);
  Read(host + kIntsInPage);
}

DIST_TEST_F(HostSide, AHostFunctionMayNotCallCuda,
            ExpectFailure("^Misuse: .*cudaFree.* was called by a host function")) {
  OK(cudaLaunchHostFunc(stream, [](void* memory) { cudaFree(memory); }, sevens));
  OK(cudaStreamSynchronize(stream));
}

#ifdef __x86_64__
DIST_TEST_F(HostSide, AReadOfPartOfAPageRaces, ExpectFailure(kRaceWithHost)) {
  Download(host + 8, 1);
  EXPECT_EQ(std::accumulate(host, host + 8, 0), 0);
  Read(host + 8);
}

// libuv makes one, as in a TCPStore. Where the kernel allows none, there is nothing to mistake.
DIST_TEST_F(HostSide, AnIdleRingOfTheKernelHidesNoRace, ExpectFailure(kRaceWithHost)) {
  io_uring_params parameters{};
  const auto ring = static_cast<int>(syscall(SYS_io_uring_setup, 256, &parameters));
  std::ignore = mmap(nullptr, 1, PROT_READ, MAP_SHARED, ring, 0);
  Download(host + 8, 1);
  Read(host + 8);
}

DIST_TEST_F(HostSide, AWriteThatChangesNothingRaces, ExpectFailure(kRaceWithHost)) {
  OK(cudaMemcpyAsync(sevens, host + 8, 4, cudaMemcpyHostToDevice, stream));
  *static_cast<volatile int*>(host + 8) = 0;
}

DIST_TEST_F(HostSide, AReadOfARowRaces, ExpectFailure(kRaceWithHost)) {
  DownloadRows();
  Read(host + kIntsInPage + 1);
}

DIST_TEST_F(HostSide, APollOfAFlagIsAWait) {
  Download(host + kIntsInPage, kIntsInPage);
  Download(host, 1);
  int polls = 0;
  while (Read(host) == 0) ++polls;
  EXPECT_GT(polls, 0);
  EXPECT_EQ(Read(host + kIntsInPage), 7);
}

DIST_TEST_F(HostSide, ButNotForWhatFollowsTheFlag, ExpectFailure(kRaceWithHost)) {
  Download(host, 1);
  Download(host + kIntsInPage, kIntsInPage);
  while (Read(host) == 0) continue;
  Read(host + kIntsInPage);
}

DIST_TEST(HostPolls, AFlagBehindACollective) {
  ncclComm_t comm = ConnectedWorld();
  int* const value = Ints(1, 1);
  int* const flag = Pinned(1);
  *flag = 0;
  if (Rank() == 1) ranktest::Barrier();
  OK(ncclAllReduce(value, value, 1, ncclInt, ncclSum, comm, nullptr));
  OK(cudaMemcpyAsync(flag, value, 4, cudaMemcpyDeviceToHost, nullptr));
  if (Rank() == 0) ranktest::Barrier();
  while (Read(flag) == 0) continue;
  EXPECT_EQ(*flag, 2);
}
#endif

// They are more than can be stepped over.
DIST_TEST_F(HostSide, UsesOfGapsAndNeighboursDoNot) {
  DownloadRows();
  for (int round = 0; round < 20; ++round) {
    for (std::size_t at = 2; at < kInts; at += 4) host[at] = Read(host + at) + 1;
  }
  OK(cudaStreamSynchronize(stream));
  EXPECT_THAT(std::vector(host, host + 4), ElementsAre(7, 7, 20, 0));
}

DIST_TEST_F(HostSide, ALockBesideACopyWorksOnThreadsThatBlockAllSignals) {
  auto* const mutex = new (host + 16) std::mutex;
  Download(host, 1);
  const auto count = [&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    Read(host + 1);
    for (int i = 0; i < 1000; ++i) {
      const std::scoped_lock lock(*mutex);
      ++host[2];
      std::this_thread::yield();
    }
  };
  std::thread other(count);
  count();
  other.join();
  EXPECT_EQ(host[2], 2000);
}

// Each sends the int at a pointer to the second socket, receives one from it, or asks for one.
class SystemCall : public HostSide, public testing::WithParamInterface<int> {
 protected:
  long Move(int* value) const {
    const int one = 1;
    const int own = sockets[0];
    EXPECT_EQ(write(sockets[1], &one, sizeof one), 4);
    iovec part{value, sizeof(int)};
    mmsghdr message{};
    message.msg_hdr.msg_iov = &part;
    message.msg_hdr.msg_iovlen = 1;
    const std::vector<std::function<long()>> calls{
        [&] { return send(own, value, 4, 0); },
        [&] { return recv(own, value, 4, 0); },
        [&] { return sendmsg(own, &message.msg_hdr, 0); },
        [&] { return readv(own, &part, 1); },
        [&] { return syscall(SYS_write, own, value, 4); },
        [&] { return recvmmsg(own, &message, 1, 0, nullptr) == 1 ? long{message.msg_len} : -1; },
        [&, size = socklen_t{4}]() mutable {
          return getsockopt(own, SOL_SOCKET, SO_ERROR, value, &size) == 0 ? long{size} : -1;
        }};
    return calls.at(static_cast<std::size_t>(GetParam()))();
  }
};
INSTANTIATE_TEST_SUITE_P(Each, SystemCall, testing::Range(0, 7));

DIST_TEST_P(SystemCall, RacesOnItsBytesAlone, ExpectFailure("^Race: [^R]*host_side_test")) {
  Download(host, 1);
  if (Move(host + 1) != 4 || Move(host) != 4) std::abort();
}

DIST_TEST_P(SystemCall, WorksBesideThem) {
  Download(host, 1);
  EXPECT_EQ(Move(host + 1), 4);
  EXPECT_EQ(host[1], GetParam() % 2);
}

class RegisteredMemory : public HostSide {
 protected:
  void SetUp() override { OK(cudaHostRegister(own.data() + 1, (own.size() - 2) * sizeof(int), 0)); }
  void TearDown() override {
    OK(cudaStreamSynchronize(stream));
    OK(cudaHostUnregister(own.data() + 1));
  }
  std::vector<int> own = std::vector<int>(kInts);
};

DIST_TEST_F(RegisteredMemory, Races, ExpectFailure(kRaceWithHost)) {
  Download(own.data() + 1, kInts - 2);
  Read(&own[2 * kIntsInPage]);
}

DIST_TEST_F(RegisteredMemory, IsInReachOfLaterCommandsAndItsNeighboursOfTheHost) {
  ranktest::EmulateKernel(AddKernel, AddKernel);
  Download(own.data() + 1, kInts - 2);
  OK(Launch(AddKernel, stream, own.data() + 1, kInts - 2, 1, 1));
  OK(cudaMemcpyAsync(sevens, own.data() + 1, (kInts - 2) * sizeof(int), cudaMemcpyHostToDevice,
                     stream));
  own.front() = Read(&own.back());
  OK(cudaStreamSynchronize(stream));
  EXPECT_THAT(OnHost(sevens, kInts - 2), Each(8));
}

sigjmp_buf recovery;

// It gets the program's own faults, and no others.
void InstallOwnHandler() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { siglongjmp(recovery, 1); };
  sigfillset(&action.sa_mask);
  struct sigaction installed{};
  OK(sigaction(SIGSEGV, &action, nullptr));
  OK(sigaction(SIGSEGV, nullptr, &installed));
  EXPECT_EQ(installed.sa_handler, action.sa_handler);
}

DIST_TEST_F(HostSide, TheProgramsOwnHandlerHidesNoRace, ExpectFailure(kRaceWithHost)) {
  if (UNDER_SANITIZER) GTEST_SKIP() << "a sanitizer has its own sigaction()";
  Download(host, kIntsInPage);
  InstallOwnHandler();
  if (sigsetjmp(recovery, 1) == 0) Read(host);
}

DIST_TEST_F(HostSide, AndStillGetsTheProgramsOwnFaults) {
  if (UNDER_SANITIZER) GTEST_SKIP() << "a sanitizer has its own sigaction()";
  InstallOwnHandler();
  Download(host, 1);
  volatile int reads = 0;
  if (sigsetjmp(recovery, 1) == 0) {
    reads = Read(host + 1) + 1;
    reads = Read(nullptr) + 2;
  }
  EXPECT_EQ(reads, 1);
}

}  // namespace
}  // namespace cuda_tests
