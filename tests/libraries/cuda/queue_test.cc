// That the host blocks only where it would on a GPU, and learns nothing early. These pass, and each
// bug among them has the failure that it expects.

#include <sys/mman.h>

#include <atomic>
#include <filesystem>
#include <future>

#include "tests/libraries/cuda/support.h"
#include "tests/tools/rounds.h"

namespace cuda_tests {
namespace {

class Queues : public OneRank {
 protected:
  void Download() { OK(cudaMemcpyAsync(pinned, data, 4096, cudaMemcpyDeviceToHost, stream)); }
  int Read() const { return *static_cast<volatile int*>(pinned); }

  // It counts its rounds, so that a test can wait until it has had its chance.
  std::jthread Watchdog(std::function<void()> action) {
    return std::jthread([this, action = std::move(action)](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++rounds) action();
    });
  }
  void AwaitRounds(int count) {
    for (const int last = rounds + count; rounds < last;) std::this_thread::yield();
  }

  int* data = Ints(1024, 7);
  int* pinned = Pinned(1024);
  cudaStream_t stream = NewStream();
  std::atomic<int> rounds{0};
};

DIST_TEST_F(Queues, AWatchdogHidesNoRace,
            ExpectFailure("Race: .*cudaMemsetAsync.*cudaMemsetAsync")) {
  const std::jthread watchdog = Watchdog([this] { cudaStreamQuery(stream); });
  OK(cudaMemsetAsync(data, 1, 4, stream));
  AwaitRounds(5);
  OK(cudaMemsetAsync(data, 2, 4, NewStream()));
}

DIST_TEST_F(Queues, AHelperThatHasWaitedMayBeJoined) {
  Download();
  std::thread([this] { OK(cudaStreamSynchronize(stream)); }).join();
  EXPECT_EQ(Read(), 7);
}

DIST_TEST_F(Queues, APollerMaySetAFlag) {
  Download();
  std::atomic<bool> done{false};
  const std::jthread poller = Watchdog([&] { done = cudaStreamQuery(stream) == cudaSuccess; });
  while (!done) std::this_thread::yield();
  EXPECT_EQ(Read(), 7);
}

DIST_TEST_F(Queues, AQueryThatIsOnlyLoggedIsNoWait, ExpectFailure("Race: .*cudaMemcpyAsync")) {
  Download();
  if (cudaStreamQuery(stream) == cudaErrorNotReady) std::puts("the download is late");
  Read();
}

DIST_TEST_F(Queues, AQueryMayBeFollowedByAWait) {
  Download();
  ASSERT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  OK(cudaStreamSynchronize(stream));
  OK(cudaStreamQuery(stream));
  EXPECT_EQ(Read(), 7);
}

DIST_TEST_F(Queues, TheTimeBetweenEventsNeedsAWait) {
  std::array<cudaEvent_t, 2> events{};
  for (cudaEvent_t& event : events) {
    Download();
    OK(cudaEventCreate(&event));
    OK(cudaEventRecord(event, stream));
  }
  float milliseconds = -1;
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, events[0], events[1]), cudaErrorNotReady);
  OK(cudaEventSynchronize(events[1]));
  OK(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
  EXPECT_GE(milliseconds, 0);
}

DIST_TEST_F(Queues, AHostFunctionElsewhereHidesNoRace, ExpectFailure("Race: .*cudaMemcpyAsync")) {
  std::promise<void> gate;
  OK(cudaLaunchHostFunc(NewStream(), AwaitGate, &gate));
  Download();
  Read();
  gate.set_value();
  OK(cudaDeviceSynchronize());
}

DIST_TEST_F(Queues, AHostFunctionThatTellsNobodyHidesNoRace,
            ExpectFailure("Race: .*cudaMemcpyAsync")) {
  Download();
  OK(cudaLaunchHostFunc(stream, [](void* /*nothing*/) {}, nullptr));
  // Time for the function to start, were it not held back. A count of yields would not do: on a
  // busy machine, a thousand of them outlast the hold.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
  while (std::chrono::steady_clock::now() < end) std::this_thread::yield();
  Read();
}

DIST_TEST_F(Queues, AHostFunctionMayOrderTwoStreamsThroughTheHost) {
  std::promise<void> done;
  OK(cudaMemsetAsync(data, 1, 8, stream));
  OK(cudaLaunchHostFunc(
      stream, [](void* own) { static_cast<std::promise<void>*>(own)->set_value(); }, &done));
  done.get_future().wait();
  OK(cudaMemsetAsync(data, 2, 8, NewStream()));
  OK(cudaDeviceSynchronize());
}

DIST_TEST_F(Queues, WorkWaitsBehindAHostFunctionAndTheHostDoesNot) {
  std::promise<void> gate;
  Load(AddKernel);
  OK(cudaLaunchHostFunc(stream, AwaitGate, &gate));
  int* scratch = nullptr;
  OK(cudaMallocAsync(&scratch, 4, stream));
  OK(cudaMemcpyAsync(scratch, pinned, 4, cudaMemcpyDefault, stream));
  OK(Launch(AddKernel, stream, scratch, 1, 1, 2));
  OK(cudaMemcpyAsync(data, scratch, 4, cudaMemcpyDefault, stream));
  OK(cudaFreeAsync(scratch, stream));
  pinned[0] = 40;
  gate.set_value();
  OK(cudaStreamSynchronize(stream));
  EXPECT_THAT(OnHost(data), ElementsAre(42));
}

DIST_TEST_F(Queues, ALargeUploadFromPageableMemoryWaits,
            ExpectFailure("^Deadlock: .*cudaMemcpyAsync")) {
  std::promise<void> gate;
  const std::vector<int> large(1 << 20);
  int* const target = Ints(large.size());
  OK(cudaLaunchHostFunc(stream, AwaitGate, &gate));
  OK(cudaMemcpyAsync(target, large.data(), large.size() * sizeof(int), cudaMemcpyDefault, stream));
  gate.set_value();
}

DIST_TEST_F(Queues, TheHostMayGetAnAddressThatAGpuHasHad) {
  std::array<void*, 20> freed{};
  for (void*& memory : freed) OK(cudaMalloc(&memory, 64 << 20));
  for (void* const memory : freed) OK(cudaFree(memory));
  void* const host = mmap(freed[1], 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_EQ(host, freed[1]);
  OK(cudaMemcpy(data, host, sizeof(int), cudaMemcpyHostToDevice));
}

DIST_TEST_F(Queues, FortyThousandAllocationsOfEachKindFit) {
  for (int i = 0; i < Rounds(40'000) && !HasFailure(); ++i) {
    OK(cudaMalloc(&data, 16));
    *Pinned(4) = i;
  }
}

// Four members of one rank. GPU 0 writes, and GPU 3 reads after one group call.
class FourMembers : public OneRank {
 protected:
  static void CopyAfter(const std::function<void(int gpu, int* token)>& call) {
    const auto ints_on = [](int gpu) { return cudaSetDevice(gpu), Ints(1); };
    const std::array tokens{ints_on(0), ints_on(1), ints_on(2), ints_on(3)};
    int* const target = ints_on(3);
    int* const source = ints_on(0);
    OK(cudaMemsetAsync(source, 1, 4));
    OK(ncclGroupStart());
    for (int gpu = 0; int* const token : tokens) call(gpu++, token);
    OK(ncclGroupEnd());
    OK(cudaSetDevice(3));
    OK(cudaMemcpyPeerAsync(target, 3, source, 0, 4));
  }
  ncclComm_t comm(int gpu) const { return comms_.at(static_cast<std::size_t>(gpu)); }

 private:
  std::vector<ncclComm_t> comms_ = AllGpus(4);
};

DIST_TEST_F(FourMembers, TwoPairsAreNoBarrier, Gpus(4),
            ExpectFailure("Race: .*cudaMemcpyPeerAsync")) {
  CopyAfter([this](int gpu, int* token) {
    OK(gpu % 2 == 0 ? ncclSend(token, 1, ncclInt, gpu + 1, comm(gpu), nullptr)
                    : ncclRecv(token, 1, ncclInt, gpu - 1, comm(gpu), nullptr));
  });
}

DIST_TEST_F(FourMembers, AnAllreduceIsOne, Gpus(4)) {
  CopyAfter([this](int gpu, int* token) {
    OK(ncclAllReduce(token, token, 1, ncclInt, ncclSum, comm(gpu), nullptr));
  });
}

DIST_TEST(Communicators, KeepNoThreadAndNoDescriptor) {
  const auto count = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  ncclComm_t world = World();
  int* const data = Ints(1);
  const auto after_splits = [&](int splits) {
    for (int i = 0; i < splits; ++i) {
      ncclComm_t part = nullptr;
      OK(ncclCommSplit(world, 0, Rank(), &part, nullptr));
      OK(ncclAllReduce(data, data, 1, ncclInt, ncclSum, part, nullptr));
      OK(ncclCommDestroy(part));
    }
    return count("/proc/self/task") + count("/proc/self/fd");
  };
  const auto early = after_splits(5);
  // The rank may yet start the thread that frees what it has sent.
  EXPECT_LE(after_splits(50), early + 1);
}

}  // namespace
}  // namespace cuda_tests
