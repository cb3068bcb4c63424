#include "harness/runner/config/platform.h"

#include "harness/support/base/limits.h"

namespace ranktest::internal {

void SettleBackend(Settings& settings, bool has_nccl, bool has_emulated_gpu) {
  using enum BackendKind;
  BackendKind& backend = settings.backend;
  if (has_emulated_gpu && (!IsGiven(settings, "backend") || backend == kAuto)) backend = kEmulated;
  if (backend == kEmulated && !has_emulated_gpu)
    throw UsageError(
        "backend=emulated needs a program that links ranktest::emulated_gpu or "
        "ranktest::emulated_cuda.");
  if (backend == kNccl && has_emulated_gpu) {
    throw UsageError(
        "this program links ranktest's emulated GPUs, so it cannot use real GPUs. For "
        "backend=nccl, "
        "link ranktest::ranktest in their place.");
  }
  if (backend == kNccl && !has_nccl) {
    throw UsageError(
        "backend=nccl needs a ranktest that was built with NCCL, and this program's was not. "
        "Link ranktest::ranktest, built against a CUDA libtorch with -DRANKTEST_WITH_NCCL=ON.");
  }
  if ((settings.require_gpus || settings.share_gpus) &&
      (backend == kGloo || backend == kEmulated)) {
    throw UsageError(std::string(settings.require_gpus ? "require_gpus" : "share_gpus") +
                     " needs --ranktest_backend=nccl or auto; on " +
                     std::string(backend == kGloo ? "gloo" : "the emulated GPU") +
                     " no case uses a GPU.");
  }
}

bool MayUseGpus(const CaseSpec& spec) {
  return (spec.backend == BackendKind::kNccl || spec.backend == BackendKind::kAuto) &&
         spec.allows_nccl;
}

Rules RulesFor(const CaseSpec& spec) { return spec.allows_nccl ? Rules::kNccl : Rules::kGloo; }

PlatformChoice ChoosePlatform(const CaseSpec& spec, int ranks, const std::string& shortage) {
  const Platform cpu{DeviceKind::kCpu, Transport::kGloo, RulesFor(spec)};
  const Platform gpu{DeviceKind::kGpu, Transport::kNccl, Rules::kNccl};

  if (spec.backend == BackendKind::kEmulated && spec.allows_nccl) {
    const Platform emulated{DeviceKind::kEmulatedGpu, Transport::kGloo, Rules::kNccl};
    if (ranks / spec.nodes * spec.gpus_per_rank <= kMaxEmulatedGpus) return {emulated, ""};
    return {emulated,
            "libtorch cannot number more than " + std::to_string(kMaxEmulatedGpus) +
                " GPUs on a node. Split the ranks with Nodes().",
            true};
  }
  if (!MayUseGpus(spec)) {
    if (spec.backend == BackendKind::kNccl)
      return {cpu, "The test says Backends(\"gloo\"), and this run is on nccl."};
    if (spec.allows_gloo) return {cpu, ""};
    return {cpu,
            "The test says Backends(\"nccl\"), and this run is on gloo. Choose with "
            "--ranktest_backend."};
  }
  if (shortage.empty()) return {gpu, ""};
  if (spec.backend == BackendKind::kAuto && spec.allows_gloo && !spec.require_gpus)
    return {cpu, ""};
  return {gpu,
          shortage + (spec.require_gpus ? " That is a failure under --ranktest_require_gpus." : ""),
          spec.require_gpus};
}

std::string BackendName(const Platform& platform) {
  if (platform.device == DeviceKind::kEmulatedGpu) return "emulated";
  return platform.transport == Transport::kNccl ? "nccl" : "gloo";
}

}  // namespace ranktest::internal
