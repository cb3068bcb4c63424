#if RANKTEST_WITH_NCCL

#include "harness/torch/nccl/real_gpus.h"

#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include "harness/torch/backend_adapter.h"

namespace ranktest::internal {
namespace {

class CudaGpus final : public RealGpus {
 public:
  int Count() override { return c10::cuda::device_count(); }
  void Use(at::Device device) override { c10::cuda::set_device(device.index()); }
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
    if (kNcclNeedsItsDevice) backend->setBoundDeviceId(device);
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

#endif
