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

BackendPointer MakeNcclBackend(const BackendOrder& order, at::Device device) {
  const auto options = NcclBackend::Options::create();
  options->timeout = order.timeout;
  options->group_name = order.name;
  options->global_ranks_in_group.assign(order.members.begin(), order.members.end());
  BackendPointer backend = c10::make_intrusive<NcclBackend>(
      order.store, order.rank, static_cast<int>(order.members.size()), options);
  if (kNcclNeedsItsDevice) backend->setBoundDeviceId(device);
  return backend;
}

#else

int CountGpus() { return 0; }
void UseGpu(at::Device /*device*/) { TORCH_INTERNAL_ASSERT(false); }
void WaitForGpu() { TORCH_INTERNAL_ASSERT(false); }
BackendPointer MakeNcclBackend(const BackendOrder& /*order*/, at::Device /*device*/) {
  TORCH_INTERNAL_ASSERT(false);
}

#endif

}  // namespace ranktest::internal
