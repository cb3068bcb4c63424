// Short forms of CUDA's and NCCL's calls, for tests.
#pragma once

#include <nccl.h>

#include <fstream>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include <gmock/gmock.h>
#include <ranktest/gpu.h>
#include <ranktest/ranktest.h>

#define OK(call) EXPECT_EQ(static_cast<int>(call), 0)

namespace cuda_tests {

using ranktest::Rank;
using ranktest::WorldSize;
using testing::Each;
using testing::ElementsAre;

// The copy has ended for every stream.
template <typename T>
T* OnGpu(const std::vector<T>& values) {
  T* memory = nullptr;
  OK(cudaMalloc(&memory, values.size() * sizeof(T)));
  OK(cudaMemcpy(static_cast<void*>(memory), static_cast<const void*>(values.data()),
                values.size() * sizeof(T), cudaMemcpyHostToDevice));
  OK(cudaStreamSynchronize(nullptr));
  return memory;
}

inline int* Ints(std::size_t count, int value = 0) { return OnGpu(std::vector<int>(count, value)); }

template <typename T>
std::vector<T> OnHost(const T* memory, std::size_t count = 1) {
  std::vector<T> values(count);
  OK(cudaMemcpy(static_cast<void*>(values.data()), static_cast<const void*>(memory),
                count * sizeof(T), cudaMemcpyDefault));
  return values;
}

inline int* Pinned(std::size_t count) {
  int* memory = nullptr;
  OK(cudaMallocHost(&memory, count * sizeof(int)));
  return memory;
}

inline std::shared_ptr<FILE> TemporaryFile() {
  return {std::tmpfile(), [](FILE* file) { std::ignore = std::fclose(file); }};
}

inline cudaStream_t NewStream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline void MakeWait(cudaStream_t waiting, cudaStream_t awaited) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  OK(cudaEventRecord(event, awaited));
  OK(cudaStreamWaitEvent(waiting, event));
  OK(cudaEventDestroy(event));
}

inline cudaError_t Poll(const std::function<cudaError_t()>& query) {
  cudaError_t state = cudaErrorNotReady;
  while ((state = query()) == cudaErrorNotReady) std::this_thread::yield();
  return state;
}

// Two calls, both of Barrier().
inline ncclUniqueId SharedId() {
  const auto file = ranktest::SharedDir() / "id";
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  if (Rank() == 0) std::ofstream(file).write(id.internal, sizeof id);
  ranktest::Barrier();
  std::ifstream(file).read(id.internal, sizeof id);
  ranktest::Barrier();
  return id;
}

// Of all ranks, on the current GPU. It takes three calls.
inline ncclComm_t World() {
  ncclComm_t comm = nullptr;
  OK(ncclCommInitRank(&comm, WorldSize(), SharedId(), Rank()));
  return comm;
}

// Its first collective has been made, so the next does not block. It takes four calls.
inline ncclComm_t ConnectedWorld() {
  ncclComm_t comm = World();
  int* const token = Ints(1);
  OK(ncclAllReduce(token, token, 1, ncclInt, ncclSum, comm, nullptr));
  OK(cudaFree(token));
  return comm;
}

inline std::vector<ncclComm_t> AllGpus(int count) {
  std::vector<ncclComm_t> comms(static_cast<std::size_t>(count));
  OK(ncclCommInitAll(comms.data(), count, nullptr));
  return comms;
}

// Without nvcc, a kernel is any function whose address stands for it.
template <typename... Parameters>
cudaError_t Launch(void (*kernel)(Parameters...), cudaStream_t stream,
                   std::type_identity_t<Parameters>... values) {
  std::array<void*, sizeof...(Parameters)> arguments{static_cast<void*>(&values)...};
  return cudaLaunchKernel(kernel, 3, 64, arguments.data(), 0, stream);
}

// A host function that ends when its std::promise<void> is set.
inline void AwaitGate(void* gate) { static_cast<std::promise<void>*>(gate)->get_future().wait(); }

// CUDA loads a kernel at its first use, which may wait for the work that is running.
template <typename... Parameters>
void Load(void (*kernel)(Parameters...)) {
  cudaFuncAttributes attributes{};
  OK(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel)));
}

// NCCL then knows that ranks which share a real GPU are on one host.
inline void AdmitToSharingGpus() { unsetenv("NCCL_HOSTID"); }

// It adds to every `step`th element.
#ifdef ON_REAL_GPUS
void AddKernel(int* values, int count, int step, int amount);
#else
inline void AddKernel(int* values, int count, int step, int amount) {
  for (int i = 0; i < count; i += step) values[i] += amount;
}
#endif

class OneRank : public testing::Test {
 protected:
  static ranktest::Options DistOptions() { return {ranktest::WorldSizes(1), ranktest::NoGroup()}; }
  void SetUp() override { ranktest::EmulateKernel(AddKernel, AddKernel); }
};

}  // namespace cuda_tests
