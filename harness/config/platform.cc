#include "harness/config/platform.h"

#include <algorithm>

namespace ranktest::internal {

bool MayUseGpus(const CaseSpec& spec) {
  return spec.backend != BackendKind::kGloo && spec.allows_nccl;
}

Rules RulesFor(const CaseSpec& spec) { return spec.allows_nccl ? Rules::kNccl : Rules::kGloo; }

PlatformChoice ChoosePlatform(const CaseSpec& spec, int gpus, int ranks) {
  const Platform cpu{DeviceKind::kCpu, Transport::kGloo, RulesFor(spec)};
  const Platform gpu{DeviceKind::kGpu, Transport::kNccl, Rules::kNccl};
  if (spec.gpu_limit >= 0) gpus = std::min(gpus, spec.gpu_limit);
  if (!MayUseGpus(spec)) {
    if (spec.backend == BackendKind::kNccl)
      return {cpu, "The test says Backends(\"gloo\"), and this run is on nccl."};
    if (spec.allows_gloo) return {cpu, ""};
    return {cpu,
            "The test says Backends(\"nccl\"), and this run is on gloo. Choose with "
            "--ranktest_backend."};
  }
  if (gpus >= ranks) return {gpu, ""};
  if (spec.backend == BackendKind::kAuto && spec.allows_gloo && !spec.require_gpus)
    return {cpu, ""};
  return {gpu,
          "The case needs " + Count(static_cast<std::uint64_t>(ranks), "GPU") +
              ", one per rank, and found " + std::to_string(gpus) + "." +
              (spec.require_gpus ? " That is a failure under --ranktest_require_gpus." : ""),
          spec.require_gpus};
}

std::string BackendName(const Platform& platform) {
  return platform.transport == Transport::kNccl ? "nccl" : "gloo";
}

}  // namespace ranktest::internal
