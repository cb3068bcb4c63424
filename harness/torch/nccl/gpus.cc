#include "harness/torch/nccl/gpus.h"

#if RANKTEST_WITH_NCCL
#include <c10/cuda/CUDAFunctions.h>

#include "harness/torch/backend_adapter.h"
#endif

namespace ranktest::internal {

#if RANKTEST_WITH_NCCL

int CountGpus() { return c10::cuda::device_count(); }

void UseGpu(at::Device device) { c10::cuda::set_device(device.index()); }

void WaitForGpu() { c10::cuda::device_synchronize(); }

BackendPointer MakeNcclBackend(const BackendArguments& arguments, at::Device device) {
  const auto options = NcclBackend::Options::create();
  options->timeout = arguments.timeout;
  options->group_name = arguments.name;
  options->global_ranks_in_group.assign(arguments.members.begin(), arguments.members.end());
  BackendPointer backend = c10::make_intrusive<NcclBackend>(
      arguments.store, arguments.rank, static_cast<int>(arguments.members.size()), options);
  if (kNcclNeedsItsDevice) backend->setBoundDeviceId(device);
  return backend;
}

#else

int CountGpus() { return 0; }
void UseGpu(at::Device /*device*/) { TORCH_INTERNAL_ASSERT(false); }
void WaitForGpu() { TORCH_INTERNAL_ASSERT(false); }
BackendPointer MakeNcclBackend(const BackendArguments& /*arguments*/, at::Device /*device*/) {
  TORCH_INTERNAL_ASSERT(false);
}

#endif

}  // namespace ranktest::internal
