#include "harness/config/backend_choice.h"

#include <algorithm>

namespace ranktest::internal {

bool MayUseGpus(const CaseSpec& spec) {
  return spec.backend != BackendKind::kGloo && spec.allows_nccl;
}

BackendChoice ChooseBackend(const CaseSpec& spec, int gpus, int ranks) {
  if (spec.gpu_limit >= 0) gpus = std::min(gpus, spec.gpu_limit);
  if (!MayUseGpus(spec)) {
    if (spec.backend == BackendKind::kNccl)
      return {.obstacle = "The test says Backends(\"gloo\"), and this run is on nccl."};
    if (spec.allows_gloo) return {};
    return {.obstacle =
                "The test says Backends(\"nccl\"), and this run is on gloo. Choose with "
                "--ranktest_backend."};
  }
  if (gpus >= ranks) return {BackendKind::kNccl, "", false};
  if (spec.backend == BackendKind::kAuto && spec.allows_gloo && !spec.require_gpus) return {};
  return {BackendKind::kNccl,
          "The case needs " + Count(static_cast<std::uint64_t>(ranks), "GPU") +
              ", one per rank, and found " + std::to_string(gpus) + "." +
              (spec.require_gpus ? " That is a failure under --ranktest_require_gpus." : ""),
          spec.require_gpus};
}

}  // namespace ranktest::internal
