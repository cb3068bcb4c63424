// Bugs in code that calls the CUDA runtime and NCCL. All of these fail, or get a warning.

#include <mutex>

#include "tests/libraries/cuda/support.h"

// As libnvToolsExt has them.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" int nvtxRangePushA(const char* name);
extern "C" int nvtxRangePop();
// NOLINTEND(readability-identifier-naming)

namespace cuda_tests {
namespace {

class Raw : public testing::Test {
 protected:
  void SetUp() override {
    ranktest::EmulateKernel(AddKernel, AddKernel);
    comm = World();
    OK(cudaMalloc(&data, 4096));  // <allocated>
    OK(cudaMemset(data, 0, 4096));
    OK(cudaDeviceSynchronize());
  }

  ncclResult_t Sum(void* buffer, std::size_t count, cudaStream_t on = nullptr) const {
    return ncclAllReduce(buffer, buffer, count, ncclInt, ncclSum, comm, on);  // <sum>
  }

  ncclComm_t comm = nullptr;
  int* data = nullptr;
  cudaStream_t stream = NewStream();
};

DIST_TEST_F(Raw, CountInBytes) { Sum(data, 4096); }

DIST_TEST_F(Raw, FreedBuffer) {
  cudaFree(data);  // <freed>
  Ints(1024);
  Sum(data, 4);
}

DIST_TEST_F(Raw, PageableBuffer) {
  int value = 0;
  Sum(Rank() == 0 ? &value : data, 1);
}

DIST_TEST_F(Raw, BufferOfAnotherGpu) {
  cudaSetDevice(1 - Rank());
  Sum(Ints(1), 1);
}

DIST_TEST_F(Raw, StreamOfAnotherGpu) {
  cudaSetDevice(1 - Rank());
  Sum(data, 1, NewStream());
}

DIST_TEST_F(Raw, InPlaceAtTheWrongOffset) {
  ncclReduceScatter(data, data, 2, ncclInt, ncclSum, comm, nullptr);
}

DIST_TEST_F(Raw, GroupNeverEnded) {
  ncclGroupStart();  // <started>
  Sum(data, 1);
  if (Rank() == 1) ncclGroupEnd();
  if (Rank() == 0) {
    EXPECT_THAT(OnHost(data), ElementsAre(1));
  }
}

DIST_TEST_F(Raw, Mismatch) { Sum(data, 4 + Rank()); }

DIST_TEST_F(Raw, OneRankStaysAway) {
  if (Rank() == 0) Sum(data, 4);
}

DIST_TEST_F(Raw, BothSendFirst) {
  ncclSend(data, 1, ncclInt, 1 - Rank(), comm, stream);  // <sent first>
  ncclRecv(data + 1, 1, ncclInt, 1 - Rank(), comm, stream);
}

DIST_TEST_F(Raw, EachRankMakesItsOwnId) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclCommInitRank(&comm, 2, id, Rank());  // <own id>
}

DIST_TEST_F(Raw, AllAreRankZero) { ncclCommInitRank(&comm, 2, SharedId(), 0); }

DIST_TEST_F(Raw, NoWaitAfterACollective) {
  nvtxRangePushA("sum");
  Sum(data, 1024, stream);
  nvtxRangePop();
  int first = 0;
  cudaMemcpy(&first, data, 4, cudaMemcpyDeviceToHost);  // <fetched>
}

DIST_TEST_F(Raw, APageableUploadMayStillRun) {
  const int one = 1;
  cudaMemcpy(data, &one, 4, cudaMemcpyHostToDevice);  // <uploaded>
  Sum(data, 1, stream);
}

DIST_TEST_F(Raw, TwoBlockingStreams) {
  cudaMemsetAsync(data, 1, 8, NewStream(cudaStreamDefault));  // <first set>
  cudaMemsetAsync(data, 2, 8, NewStream(cudaStreamDefault));  // <second set>
}

DIST_TEST_F(Raw, TheHostReadsBeforeItSynchronizes) {
  int* const pinned = Pinned(4);
  cudaMemcpyAsync(pinned, data, 16, cudaMemcpyDeviceToHost, stream);  // <download>
  const int last = pinned[3];                                         // <read early>
  EXPECT_EQ(last, 0);
}

DIST_TEST_F(Raw, AnEarlyReadLeadsToACrash) {
  int* const fetched = Pinned(1);
  cudaMemcpyAsync(fetched, data, 4, cudaMemcpyDeviceToHost, stream);
  if (*static_cast<volatile int*>(fetched) != 0) std::abort();  // <stale>
}

DIST_TEST_F(Raw, SavedBeforeItIsDownloaded) {
  int* const pinned = Pinned(3072);
  const auto download = [&](int page) {
    cudaMemcpyAsync(pinned + std::ptrdiff_t{page} * 1024, data, 4096, cudaMemcpyDeviceToHost,
                    stream);
  };
  for (int page = 0; page < 3; ++page) download(page);
  if (Rank() == 0) {
    EXPECT_EQ(std::fwrite(pinned, 1, 12288, TemporaryFile().get()), 12288);  // <saved>
  } else {
    std::ofstream file(ranktest::SharedDir() / "saved");
    EXPECT_TRUE(file.write(reinterpret_cast<char*>(pinned), 12288));  // <streamed>
  }
}

DIST_TEST_F(Raw, LoadedOverAnUpload) {
  int* const pinned = Pinned(1024);
  const auto file = TemporaryFile();
  EXPECT_EQ(write(fileno(file.get()), pinned, 4096), 4096);
  cudaMemcpyAsync(data, pinned, 4096, cudaMemcpyHostToDevice, stream);
  EXPECT_EQ(pread(fileno(file.get()), pinned, 4096, 0), 4096);  // <loaded>
}

DIST_TEST_F(Raw, ASmallStagingBufferIsFilledTooEarly) {
  int* const pinned = Pinned(64);
  for (int step = 0; step < 3; ++step) {
    std::fill_n(pinned, 16, step);
    cudaMemcpyAsync(data, pinned, 64, cudaMemcpyHostToDevice, stream);  // <staged>
  }
  cudaStreamSynchronize(stream);
}

DIST_TEST_F(Raw, TheHostReadsManagedMemoryAfterAKernel) {
  int* managed = nullptr;
  cudaMallocManaged(&managed, 16);
  Launch(AddKernel, stream, managed, 4, 1, 1);
  const int last = managed[3];  // <managed>
  EXPECT_EQ(last, 0);
}

DIST_TEST_F(Raw, FreedOnAnotherStream) {
  cudaMemsetAsync(data, 1, 8, stream);  // <still set>
  cudaFreeAsync(data, nullptr);         // <freed early>
}

DIST_TEST_F(Raw, AKernelWritesWhatIsBeingReduced) {
  Launch(AddKernel, nullptr, data, 1024, 2, 1);
  Sum(data + 1000, 1, stream);
}

DIST_TEST_F(Raw, AKernelWritesPastTheEnd) { Launch(AddKernel, nullptr, data, 1025, 1, 1); }

DIST_TEST_F(Raw, AKernelGetsPageableMemory) {
  int value = 0;
  Launch(AddKernel, nullptr, &value, 1, 1, 1);
}

DIST_TEST_F(Raw, AFailureIsNeverAskedFor, KillRank(1, AtCall(4))) {
  Sum(data, 1);
  cudaDeviceSynchronize();
}

// They change different elements, and nobody knows which they read.
DIST_TEST_F(Raw, TwoKernelsInterleave) {
  Launch(AddKernel, nullptr, data, 1000, 2, 1);
  Launch(AddKernel, stream, data + 1, 1000, 2, 1);
}

// Rank 1 makes its half only after rank 0 has gone on.
DIST_TEST_F(Raw, FreeBetweenTheHalves) {
  comm = ConnectedWorld();
  int* const scratch = Ints(1);
  if (Rank() == 1) ranktest::Barrier();
  Sum(data, 1, stream);
  cudaFree(scratch);  // <waits in free>
  if (Rank() == 0) ranktest::Barrier();
}

DIST_TEST_F(Raw, ACopyBehindABlockingStream) {
  comm = ConnectedWorld();
  int first = 0;
  if (Rank() == 1) ranktest::Barrier();
  Sum(data, 1, NewStream(cudaStreamDefault));
  cudaMemcpy(&first, data + 1, 4, cudaMemcpyDeviceToHost);  // <waits in copy>
  if (Rank() == 0) ranktest::Barrier();
}

DIST_TEST_F(Raw, AHostFunctionNeedsTheCallersLock) {
  std::mutex mutex;
  const std::scoped_lock held(mutex);
  const auto lock = [](void* own) { const std::scoped_lock too(*static_cast<std::mutex*>(own)); };
  cudaLaunchHostFunc(stream, lock, &mutex);  // <locking>
  cudaStreamSynchronize(stream);             // <waits for function>
}

DIST_TEST(RawLeaks, Both) { OK(cudaMemset(Ints(World() != nullptr ? 3 : 0), 0, 4)); }

DIST_TEST(RawLeaks, Neither) {
  static const std::shared_ptr<int> late(Ints(1), cudaFree);
  OK(ncclCommDestroy(World()));
}

class RawThread : public OneRank {
 protected:
  static ranktest::Options DistOptions() { return {OneRank::DistOptions(), ranktest::Gpus(4)}; }
  void Sum(int gpu, std::size_t count = 1) {
    cudaSetDevice(gpu);
    int* const values = Ints(count);
    ncclAllReduce(values, values, count, ncclInt, ncclSum, comms.at(gpu), nullptr);
  }

  std::vector<ncclComm_t> comms = AllGpus(4);
};

DIST_TEST_F(RawThread, NoGroup) {
  for (int gpu = 0; gpu < 4; ++gpu) Sum(gpu);
}

DIST_TEST_F(RawThread, OneMemberDiffers) {
  ncclGroupStart();
  for (int gpu = 0; gpu < 4; ++gpu) Sum(gpu, gpu == 2 ? 2 : 1);
  ncclGroupEnd();
}

DIST_TEST_F(RawThread, OneMemberIsLeftOut) {
  ncclGroupStart();
  for (int gpu = 0; gpu < 3; ++gpu) Sum(gpu);
  ncclGroupEnd();
}

// Each has the failure that it expects, and all but the last have another.
class RawExpected : public Raw {
 protected:
  void Race() {
    cudaMemsetAsync(data, 1, 4, stream);
    cudaMemsetAsync(data, 2, 4, NewStream());
  }
};
DIST_TEST_F(RawExpected, BesideARace, ExpectFailure("wanted")) {
  Race();
  ADD_FAILURE() << "wanted";
}
DIST_TEST_F(RawExpected, BesideAShortBuffer, ExpectFailure("wanted")) {
  Sum(data, 4096);
  ADD_FAILURE() << "wanted";
}
DIST_TEST_F(RawExpected, BesideAReadOfGpuMemory, ExpectFailure("wanted")) {
  ADD_FAILURE() << "wanted";
  std::printf("%d\n", *data);
}
DIST_TEST_F(RawExpected, BesideADeadlock, ExpectFailure("Race")) {
  Race();
  cudaDeviceSynchronize();
  if (Rank() == 0) Sum(data, 4);
}
DIST_TEST_F(RawExpected, Alone, ExpectFailure("Race")) { Race(); }

// It makes its last call when the rank exits.
class Team {
 public:
  Team(ncclRedOp_t op, bool takes_part) : op_(op), takes_part_(takes_part) {}
  ~Team() {
    if (!takes_part_) return;
    OK(ncclAllReduce(data_, data_, 1, ncclInt, op_, comm_, nullptr));  // <late>
    OK(cudaDeviceSynchronize());
  }

 private:
  ncclRedOp_t op_;
  bool takes_part_;
  ncclComm_t comm_ = World();
  int* data_ = Ints(1);
};
DIST_TEST(RawAtExit, Agrees) { static const Team team(ncclSum, true); }
DIST_TEST(RawAtExit, Differs) { static const Team team(Rank() == 0 ? ncclSum : ncclMax, true); }
DIST_TEST(RawAtExit, LacksARank) { static const Team team(ncclSum, Rank() == 0); }

class RawInTearDown : public testing::Test {
 protected:
  static void TearDownTestSuite() {
    if (ranktest::InRank() && Rank() == 1) ncclGroupStart();
  }
};
DIST_TEST_F(RawInTearDown, LeavesAGroupOpen) {}

}  // namespace
}  // namespace cuda_tests
