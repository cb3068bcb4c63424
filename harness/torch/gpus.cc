#include "harness/torch/gpus.h"

#ifdef USE_C10D_NCCL
#include <c10/cuda/CUDAFunctions.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

namespace ranktest::internal {

#ifdef USE_C10D_NCCL

int CountGpus() { return c10::cuda::device_count(); }

void UseGpu(at::Device device) { c10::cuda::set_device(device.index()); }

void WaitForGpu() { c10::cuda::device_synchronize(); }

BackendPointer MakeNcclBackend(const BackendOrder& order) {
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = order.timeout;
  options->group_name = order.name;
  options->global_ranks_in_group.assign(order.members.begin(), order.members.end());
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(
      order.store, order.rank, static_cast<int>(order.members.size()), options);
}

#else

int CountGpus() { return 0; }
void UseGpu(at::Device /*device*/) { TORCH_INTERNAL_ASSERT(false); }
void WaitForGpu() { TORCH_INTERNAL_ASSERT(false); }
BackendPointer MakeNcclBackend(const BackendOrder& /*order*/) { TORCH_INTERNAL_ASSERT(false); }

#endif

}  // namespace ranktest::internal
