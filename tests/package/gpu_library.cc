// A user's shared library, for the installed ranktest::emulated_gpu.

#include <ATen/ops/ones.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

// NOLINTNEXTLINE(misc-use-internal-linkage): gpu_library_test.cc calls it.
void WithOnes(cudaStream_t stream, void (*use)(const void*)) {
  const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromExternal(stream, -1));
  const at::Tensor ones = at::ones({1}, at::kCUDA);
  use(ones.data_ptr());
}

// NOLINTNEXTLINE(misc-use-internal-linkage): gpu_library_test.cc calls it.
void SumOnOwnGroup(int gpu, int count) {
  c10d::TCPStoreOptions server;
  const int rank = std::stoi(std::getenv("RANK"));
  server.port = static_cast<std::uint16_t>(std::stoi(std::getenv("MASTER_PORT")));
  server.isServer = rank == 0;
  c10d::ProcessGroupNCCL group(c10::make_intrusive<c10d::TCPStore>("127.0.0.1", server), rank, 2);
  const at::Tensor ones =
      at::ones({count}, at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(gpu)));
  std::vector<at::Tensor> values{ones};
  group.allreduce(values)->wait();
  ones.cpu();
}
