#if RANKTEST_WITH_NCCL

#include "harness/libraries/torch/nccl/real_gpus.h"

#include <array>
#include <cstddef>
#include <new>
#include <stdexcept>

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <ranktest/gpu.h>

#include "harness/libraries/torch/backend_adapter.h"

namespace ranktest::internal {
namespace {

// The backend's options hold an ncclConfig_t, which grows with NCCL's versions. libtorch's
// constructor writes the size that it was built with, and would write past a smaller one.
void CheckNcclHeader() {
  using Options = NcclBackend::Options;
  alignas(Options) std::array<std::byte, sizeof(Options) + 4096> room{};
  const std::size_t size = (new (room.data()) Options)->config.size;
  if (size == sizeof(ncclConfig_t)) return;
  throw std::runtime_error(
      "ranktest was built with the nccl.h of NCCL " + std::to_string(NCCL_MAJOR) + "." +
      std::to_string(NCCL_MINOR) +
      ", and libtorch with that of another version: ncclConfig_t has " +
      std::to_string(sizeof(ncclConfig_t)) + " bytes here and " + std::to_string(size) +
      " there. Configure with -D RANKTEST_NCCL_INCLUDE_DIR=<the folder of libtorch's nccl.h>.");
}

class CudaGpus final : public RealGpus {
 public:
  int Count() override { return c10::cuda::device_count(); }
  std::string NameOf(int gpu) override {
    const auto& uuid = at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(gpu))->uuid;
    return c10::Join(".", std::vector<int>(std::begin(uuid.bytes), std::end(uuid.bytes)));
  }

  void Use(at::Device device, std::uint64_t seed) override {
    CheckNcclHeader();
    c10::cuda::set_device(device.index());
    for (c10::DeviceIndex gpu = 0; gpu < c10::cuda::device_count(); ++gpu)
      at::Generator(at::globalContext().defaultGenerator({at::kCUDA, gpu})).set_current_seed(seed);
  }
  void Wait() override { c10::cuda::device_synchronize(); }

  std::int64_t PeakBytes(at::Device device) override {
    at::globalContext().lazyInitDevice(at::kCUDA);
    return c10::cuda::CUDACachingAllocator::getDeviceStats(device.index()).requested_bytes[0].peak;
  }

  BackendPointer MakeNcclBackend(const BackendArguments& arguments, at::Device device) override {
    const auto options = NcclBackend::Options::create();
    options->timeout = arguments.timeout;
    options->group_name = arguments.name;
    options->global_ranks_in_group.assign(arguments.members.begin(), arguments.members.end());
    BackendPointer backend = c10::make_intrusive<NcclBackend>(
        arguments.store, arguments.rank, static_cast<int>(arguments.members.size()), options);
    // Otherwise a first barrier() guesses the device. From 2.16 on, this makes the communicator.
    backend->setBoundDeviceId(device);
    return backend;
  }

  bool IsNcclBackend(const c10d::Backend& backend) override {
    return typeid(backend) == typeid(NcclBackend);
  }
};

}  // namespace

// The CMake target names this symbol to the linker.
extern "C" [[gnu::constructor(102)]] void RanktestLoadNccl() {
  if (InstalledGpus() == nullptr) InstalledGpus() = new CudaGpus;
}

}  // namespace ranktest::internal

// A real GPU runs the kernel itself, so a test that gives it a twin works on both.
[[gnu::weak]] void ranktest::detail::AddKernelTwin(const void* /*kernel*/, KernelTwin /*twin*/) {}
[[gnu::weak]] ranktest::KernelLaunch ranktest::ThisLaunch() {
  throw std::logic_error(
      "ranktest::ThisLaunch() works only within a function given to EmulateKernel().");
}

#endif
