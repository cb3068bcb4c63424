// Correct uses of the CUDA runtime, many of which look like races, and its errors. These pass.

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>

#include "tests/libraries/cuda/support.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" cudaError_t cudaMemset_ptds(void*, int, size_t);

namespace cuda_tests {
namespace {

class Runtime : public OneRank {};

DIST_TEST_F(Runtime, DescribesItsGpus, Gpus(4), GpuMemory(1 << 20)) {
  int count = 0;
  OK(cudaGetDeviceCount(&count));
  EXPECT_EQ(count, 4);
  cudaDeviceProp properties;
  OK(cudaGetDeviceProperties(&properties, 3));
  EXPECT_EQ(properties.totalGlobalMem, 1 << 20);
  OK(cudaSetDevice(2));
  int* const memory = Ints(256);
  std::size_t available = 0;
  OK(cudaMemGetInfo(&available, nullptr));
  EXPECT_EQ(available, (1 << 20) - 1024);
  EXPECT_EQ(ranktest::PeakGpuMemory(), 1024);
  std::thread([] {
    int current = -1;
    OK(cudaGetDevice(&current));
    EXPECT_EQ(current, 0);
  }).join();
  cudaPointerAttributes attributes;
  OK(cudaPointerGetAttributes(&attributes, memory));
  EXPECT_EQ(attributes.device, 2);
  void* too_much = nullptr;
  EXPECT_EQ(cudaMalloc(&too_much, 1 << 20), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaSetDevice(4), cudaErrorInvalidDevice);
}

DIST_TEST_F(Runtime, TellsTheKindsOfMemoryApart) {
  int count = 0;
  int* managed = nullptr;
  OK(cudaMallocManaged(&managed, 4));
  const auto type_of = [](const void* pointer) {
    cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type;
  };
  EXPECT_EQ(type_of(Ints(8) + 5), cudaMemoryTypeDevice);
  EXPECT_EQ(type_of(managed), cudaMemoryTypeManaged);
  EXPECT_EQ(type_of(Pinned(1)), cudaMemoryTypeHost);
  EXPECT_EQ(type_of(&count), cudaMemoryTypeUnregistered);
  OK(cudaHostRegister(&count, sizeof count, 0));
  EXPECT_EQ(type_of(&count), cudaMemoryTypeHost);
  OK(cudaHostUnregister(&count));
}

DIST_TEST_F(Runtime, NoByteIsRegisteredTwice) {
  std::array<int, 3> host{};
  OK(cudaHostRegister(&host[1], sizeof(int), 0));
  EXPECT_EQ(cudaHostRegister(host.data(), sizeof host, 0), cudaErrorHostMemoryAlreadyRegistered);
  OK(cudaHostRegister(host.data(), sizeof(int), 0));
  OK(cudaHostRegister(&host[2], sizeof(int), 0));
  for (int& one : host) OK(cudaHostUnregister(&one));
}

DIST_TEST_F(Runtime, BadArgumentsGetTheRealCodes) {
  int* const memory = Ints(4);
  int* other = nullptr;
  std::array<int, 8> host{};
  EXPECT_EQ(cudaSetDevice(1000), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaPeekAtLastError(), cudaErrorInvalidDevice);
  EXPECT_STREQ(cudaGetErrorString(cudaGetLastError()), "invalid device ordinal");
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(cudaMalloc(&other, std::size_t{1} << 40), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaMemcpy(memory, host.data(), 20, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(host.data(), memory, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemset(host.data(), 0, 4), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(memory + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFreeHost(memory), cudaErrorInvalidValue);
  OK(cudaFree(memory));
  EXPECT_EQ(cudaFree(memory), cudaErrorInvalidValue);
  OK(cudaFree(nullptr));

  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event, cudaEventDisableTiming));
  OK(cudaEventRecord(event));
  float milliseconds = 0;
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event, event), cudaErrorInvalidResourceHandle);
}

// A real GPU gives the address and the handle out again.
DIST_TEST_F(Runtime, WhatHasEndedStaysInvalid) {
  int* const memory = Ints(4);
  OK(cudaFree(memory));
  Ints(4);
  EXPECT_EQ(cudaFree(memory), cudaErrorInvalidValue);
  cudaStream_t stream = NewStream();
  OK(cudaStreamDestroy(stream));
  NewStream();
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorInvalidResourceHandle);
}

DIST_TEST_F(Runtime, MistakesBetweenGpusGetTheRealCodes, Gpus(2)) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  OK(cudaSetDevice(1));
  EXPECT_EQ(cudaEventRecord(event), cudaErrorInvalidResourceHandle);
  OK(cudaDeviceEnablePeerAccess(0, 0));
  EXPECT_EQ(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessAlreadyEnabled);
}

DIST_TEST_F(Runtime, TheDefaultStreamOrdersBlockingOnes) {
  int* const memory = Ints(4);
  cudaStream_t first = NewStream(cudaStreamDefault);
  cudaStream_t second = NewStream(cudaStreamDefault);
  for (cudaStream_t stream : {first, cudaStreamLegacy, second, cudaStream_t{}, cudaStreamPerThread})
    OK(Launch(AddKernel, stream, memory, 4, 1, 1));
  EXPECT_THAT(OnHost(memory, 4), Each(5));
  OK(cudaMemset_ptds(memory, 0, 16));
  OK(cudaMemsetAsync(memory, 0, 16, cudaStreamPerThread));
}

DIST_TEST_F(Runtime, EachCallThatWaitsOrdersTheHost) {
  int* const memory = Ints(1024, 7);
  int* const pinned = Pinned(1024);
  cudaStream_t stream = NewStream(cudaStreamDefault);
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  int pageable = 0;
  const std::vector<std::function<cudaError_t()>> ways{
      cudaDeviceSynchronize,
      [&] { return cudaStreamSynchronize(stream); },
      [&] { return cudaStreamSynchronize(nullptr); },
      [&] { return Poll([&] { return cudaStreamQuery(stream); }); },
      [&] { return cudaEventSynchronize(event); },
      [&] { return Poll([&] { return cudaEventQuery(event); }); },
      [&] { return cudaMemcpy(&pageable, memory, 4, cudaMemcpyDeviceToHost); },
      [&] { return cudaMemcpy(memory + 1, &pageable, 4, cudaMemcpyHostToDevice); },
      [&] { return cudaMemcpy(memory + 1, pinned, 4, cudaMemcpyHostToDevice); },
      [&] { return cudaMemcpyAsync(&pageable, memory, 4, cudaMemcpyDeviceToHost, stream); },
      [&] { return cudaMemset(pinned + 1, 0, 4); },
      [&, other = Ints(1)] { return cudaFree(other); }};
  for (const auto& wait : ways) {
    pinned[0] = 0;
    OK(cudaMemcpyAsync(pinned, memory, 4096, cudaMemcpyDeviceToHost, stream));
    OK(cudaEventRecord(event, stream));
    OK(wait());
    EXPECT_EQ(pinned[0], 7);
  }
}

DIST_TEST_F(Runtime, TheHostMayUseWhatNoCopyWrites) {
  int* const memory = Ints(3000);
  int* const pinned = Pinned(3000);
  std::fill_n(pinned, 3000, 1);
  OK(cudaMemcpyAsync(memory, pinned, 6000, cudaMemcpyHostToDevice, NewStream()));
  EXPECT_EQ(pinned[0], 1);
  // The second half shares a page with the first. A system call may write to it too.
  EXPECT_EQ(getrandom(pinned + 1500, 4, 0), 4);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  EXPECT_EQ(ioctl(ends[0], FIONREAD, pinned + 1501), 0);
  EXPECT_EQ(pinned[1501], 0);
  pinned[1500] = pinned[2999] = 2;
}

DIST_TEST_F(Runtime, WhatTheKernelIsGivenMayShareAPageWithACopy) {
  struct Arena {
    int copied;
    std::array<char, 2000> path;
    struct stat found;
    std::array<int, 2> ends;
    pollfd wanted;
    iovec part;
  };
  auto* const arena = new (Pinned(1000)) Arena{0, {"/dev/null"}, {}, {}, {}, {}};
  char* const path = arena->path.data();
  OK(cudaMemcpyAsync(&arena->copied, Ints(1), 4, cudaMemcpyDeviceToHost, NewStream()));
  EXPECT_EQ(access(path, F_OK), 0);
  EXPECT_EQ(stat(path, &arena->found), 0);
  EXPECT_TRUE(S_ISCHR(arena->found.st_mode));
  EXPECT_EQ(getcwd(path, arena->path.size()), path);
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, arena->ends.data()), 0);
  char sent = 'x';
  arena->part = {&sent, 1};
  EXPECT_EQ(writev(arena->ends[0], &arena->part, 1), 1);
  arena->wanted = {arena->ends[1], POLLIN, 0};
  EXPECT_EQ(poll(&arena->wanted, 1, 0), 1);
  EXPECT_EQ(arena->wanted.revents, POLLIN);
}

// As when one part of a buffer is loaded from disk while another goes to the GPU.
DIST_TEST_F(Runtime, AQueueOfTheKernelMayFillWhatSharesAPageWithACopy) {
  aio_context_t queue = 0;
  ASSERT_EQ(syscall(SYS_io_setup, 1, &queue), 0);
  int* const pinned = Pinned(256);
  std::fill_n(pinned, 256, 1);
  OK(cudaMemcpyAsync(Ints(128), pinned, 512, cudaMemcpyHostToDevice, NewStream()));
  iocb load{};
  load.aio_lio_opcode = IOCB_CMD_PREAD;
  load.aio_fildes = open("/dev/zero", O_RDONLY);
  load.aio_buf = reinterpret_cast<std::uintptr_t>(pinned + 128);
  load.aio_nbytes = 512;
  const iocb* const loads = &load;
  ASSERT_EQ(syscall(SYS_io_submit, queue, 1, &loads), 1);
  io_event done{};
  ASSERT_EQ(syscall(SYS_io_getevents, queue, 1, 1, &done, nullptr), 1);
  EXPECT_EQ(done.res, 512);
  EXPECT_EQ(pinned[128], 0);
  EXPECT_EQ(syscall(SYS_io_destroy, queue), 0);
}

DIST_TEST_F(Runtime, CopiesCrossGpusAndSkipRows, Gpus(2)) {
  int* const source = OnGpu<int>({1, 2, 3, 4, 5, 6});
  OK(cudaSetDevice(1));
  int* const target = Ints(6);
  OK(cudaMemsetAsync(target, 0, 24, NewStream()));
  OK(cudaMemcpyPeer(target, 1, source, 0, 24));
  OK(cudaMemsetAsync(target, 0, 4, NewStream()));
  OK(cudaDeviceSynchronize());
  std::array<int, 2> column{};
  OK(cudaMemcpy2D(column.data(), 4, target, 12, 4, 2, cudaMemcpyDeviceToHost));
  EXPECT_THAT(column, ElementsAre(0, 4));
}

DIST_TEST_F(Runtime, MemoryComesAndGoesInStreamOrder) {
  cudaStream_t stream = NewStream();
  cudaStream_t other = NewStream();
  int* memory = nullptr;
  OK(cudaMallocAsync(&memory, 8, stream));
  MakeWait(other, stream);
  OK(cudaMemsetAsync(memory, 0, 8, other));
  MakeWait(stream, other);
  OK(cudaFreeAsync(memory, stream));
}

DIST_TEST_F(Runtime, AHostFunctionRunsInOrderAndOnItsOwnThread) {
  struct Shared {
    std::mutex mutex;
    int* pinned = Pinned(1024);
  } shared;
  int* const memory = Ints(1024, 20);
  cudaStream_t stream = NewStream();
  const auto twice = [](void* data) {
    auto& own = *static_cast<Shared*>(data);
    const std::scoped_lock lock(own.mutex);
    own.pinned[0] *= 2;
  };
  std::unique_lock lock(shared.mutex);
  OK(cudaMemcpyAsync(shared.pinned, memory, 4096, cudaMemcpyDeviceToHost, stream));
  OK(cudaLaunchHostFunc(stream, twice, &shared));
  OK(cudaMemcpyAsync(memory, shared.pinned, 4096, cudaMemcpyHostToDevice, stream));
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  lock.unlock();
  OK(Launch(AddKernel, stream, memory, 1, 1, 2));
  OK(cudaStreamSynchronize(stream));
  EXPECT_THAT(OnHost(memory), ElementsAre(42));
}

DIST_TEST_F(Runtime, AHostFunctionMayTellTheHostThatACopyIsDone) {
  int* const pinned = Pinned(2048);
  cudaStream_t stream = NewStream();
  OK(cudaMemcpyAsync(pinned, Ints(2048, 7), 8192, cudaMemcpyDeviceToHost, stream));
  std::promise<void> done;
  OK(cudaLaunchHostFunc(
      stream, [](void* data) { static_cast<std::promise<void>*>(data)->set_value(); }, &done));
  done.get_future().wait();

  EXPECT_EQ(pinned[0], 7);
  EXPECT_EQ(std::fwrite(pinned, 1, 8192, TemporaryFile().get()), 8192);
  OK(cudaStreamSynchronize(stream));
}

DIST_TEST_F(Runtime, FilesMayUseThePinnedBytesThatNoStreamWrites) {
  int* const pinned = Pinned(3072);
  int* const memory = Ints(2048, 7);
  std::fill_n(pinned, 3072, 3);
  cudaStream_t stream = NewStream();
  OK(cudaMemcpyAsync(memory, pinned, 4096, cudaMemcpyHostToDevice, stream));
  OK(cudaMemcpyAsync(pinned + 2048, memory + 1024, 4096, cudaMemcpyDeviceToHost, stream));
  const auto file = TemporaryFile();
  EXPECT_EQ(write(fileno(file.get()), pinned, 4096), 4096);
  // The file ends before the bytes in use.
  EXPECT_EQ(pread(fileno(file.get()), pinned + 1024, 8192, 0), 4096);
  OK(cudaStreamSynchronize(stream));
  EXPECT_EQ(pread(fileno(file.get()), pinned + 2048, 4096, 0), 4096);
  EXPECT_EQ(pinned[2048], 3);
}

DIST_TEST_F(Runtime, SmallStagingBuffersMayShareAPage) {
  int* const pinned = Pinned(64);
  int* const memory = Ints(64);
  cudaStream_t stream = NewStream();
  std::array<cudaEvent_t, 2> uploaded{};
  for (cudaEvent_t& event : uploaded) OK(cudaEventCreate(&event));
  for (std::size_t step = 0; step < 6; ++step) {
    int* const half = pinned + step % 2 * 16;
    OK(cudaEventSynchronize(uploaded.at(step % 2)));
    std::fill_n(half, 16, static_cast<int>(step));
    OK(cudaMemcpyAsync(memory, half, 64, cudaMemcpyHostToDevice, stream));
    OK(cudaEventRecord(uploaded.at(step % 2), stream));
  }
  // The stream itself may change what it has read.
  OK(cudaMemcpyAsync(pinned, memory, 64, cudaMemcpyDeviceToHost, stream));
  OK(Launch(AddKernel, stream, pinned + 16, 16, 1, 1));
  OK(cudaStreamSynchronize(stream));
  EXPECT_EQ(pinned[0], 5);
  EXPECT_EQ(pinned[16], 6);
}

DIST_TEST(OnGloo, SeesNoCudaDevice, WorldSizes(1), Backends("gloo")) {
  int count = -1;
  EXPECT_EQ(cudaGetDeviceCount(&count), cudaErrorNoDevice);
  EXPECT_EQ(count, 0);
}

// As a profiler does. The handler often interrupts the emulation while that holds its lock.
DIST_TEST_F(Runtime, ASignalsHandlerMayWritePinnedMemoryToAFile) {
  static const int kNull = open("/dev/null", O_WRONLY | O_CLOEXEC);
  static int* const kPinned = Pinned(2048);
  static std::atomic<int> written{0};
  int* const data = Ints(1024);
  cudaStream_t stream = NewStream();
  OK(cudaMemcpyAsync(data, kPinned, 4096, cudaMemcpyHostToDevice, stream));
  // What the upload reads, and what it leaves alone.
  std::signal(SIGALRM,
              [](int) { written += write(kNull, kPinned + written % 2 * 1024L, 1) == 1 ? 1 : 0; });
  const itimerval often{{0, 500}, {0, 500}};
  setitimer(ITIMER_REAL, &often, nullptr);
  while (written < 200) OK(cudaMemsetAsync(data, 0, 4, stream));
  const itimerval never{};
  setitimer(ITIMER_REAL, &never, nullptr);
  OK(cudaStreamSynchronize(stream));
}

}  // namespace
}  // namespace cuda_tests
