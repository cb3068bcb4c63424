// Joins the parts of the emulated GPU to a rank's life.

#include <c10/core/AutogradState.h>
#include <ranktest/gpu.h>

#include "harness/rank/context.h"
#include "harness/torch/device/copies.h"
#include "harness/torch/device/hooks.h"
#include "harness/torch/device/kernels.h"
#include "harness/torch/device/memory.h"
#include "harness/torch/device/stream_backend.h"
#include "harness/torch/device/streams.h"
#include "harness/torch/gpu_emulator.h"

namespace ranktest::internal {
namespace {

void ReportBadAccess(BadAccess access) {
  RankContext& rank = ThisRank();
  access.failures_before = rank.failures();
  if (rank.spec().check) rank.uplink().Send(std::move(access));
}

class Emulator final : public GpuEmulator {
 public:
  void BeginCase(bool with_gpus) override {
    const Assignment& mine = ThisRank().assignment();
    const int count = with_gpus ? mine.placement.local_size * mine.spec.gpus_per_rank : 0;
    ResetDevices(count);
    if (!with_gpus) return;
    // Not before the fork: a backward after this would break backwards in later forks.
    if (!std::exchange(registered_, true)) {
      RegisterKernels();
      RegisterDeviceGuard();
      c10::SetAllocator(c10::kCUDA, GpuAllocator(), /*priority=*/1);
    }
    // The user's own variable is for real GPUs, of which the case has none.
    unsetenv("CUDA_VISIBLE_DEVICES");
    // On the caller's thread, the kernels of a backward have the user's line.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    StopWatchingHost();
    SeedGpus(count, mine.spec.seed + static_cast<std::uint64_t>(mine.rank));
    TheGpus().BeginCase(mine.spec.gpu_memory, ReportBadAccess);
  }

  at::Device ChooseDevice() override {
    const Assignment& mine = ThisRank().assignment();
    const at::Device device(at::kCUDA, static_cast<c10::DeviceIndex>(mine.placement.local_rank *
                                                                     mine.spec.gpus_per_rank));
    if (mine.spec.group) c10::impl::getDeviceGuardImpl(c10::kCUDA)->setDevice(device);
    return device;
  }

  BackendPointer AsNccl(BackendPointer gloo, c10::intrusive_ptr<c10d::Store> store) override {
    return MakeStreamBackend(std::move(gloo), std::move(store));
  }

  void Wait() override { TheGpus().EndCase(); }

  // It allocates, which is safe here: malloc() never follows a GPU's pointer.
  void ExplainBadAddress(std::uintptr_t address) override {
    if (!IsGpuAddress(address)) return;
    const Allocation* const allocation = TheGpus().Find(address & ~kGpuAddressBits);
    if (allocation == nullptr) return;
    ReportBadAccess({BadAccess::Kind::kFromHost,
                     "byte " + std::to_string((address & ~kGpuAddressBits) - allocation->begin) +
                         " of " + std::to_string(allocation->bytes),
                     {"", false, "", allocation->site},
                     {"", false, "", ThisRank().calls().CallerSite()}});
  }

 private:
  bool registered_ = false;
};

}  // namespace

// The CMake target names this symbol to the linker.
extern "C" [[gnu::constructor(103)]] void RanktestLoadEmulatedGpu() {
  if (InstalledEmulator() != nullptr) return;
  RegisterCudaHooks();
  InstalledEmulator() = new Emulator;
}

}  // namespace ranktest::internal

std::int64_t ranktest::PeakGpuMemory() {
  internal::RankContext::For("ranktest::PeakGpuMemory()");
  return static_cast<std::int64_t>(internal::TheGpus().PeakBytes());
}
