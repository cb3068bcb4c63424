// Joins the parts of the emulated GPU to a rank's life.

#include <dlfcn.h>

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/AutogradState.h>

#include "harness/libraries/torch/device/copies.h"
#include "harness/libraries/torch/device/hooks.h"
#include "harness/libraries/torch/device/kernels.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/stream_backend.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/gpu_emulator.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

bool HasLibtorchCuda() {
  static const bool has = [] {
    const bool loaded = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
    dlerror();
    return loaded;
  }();
  return has;
}

class Emulator final : public GpuEmulator {
 public:
  void BeginCase(std::uint64_t seed) override {
    const Assignment& mine = ThisRank().assignment();
    const PlatformChoice choice = ChoosePlatform(mine.spec, RanksOnMachine(mine));
    const bool with_gpus =
        choice.platform.device == DeviceKind::kEmulatedGpu && choice.obstacle.empty();
    const int count = with_gpus ? mine.placement.local_size * mine.spec.gpus_per_rank : 0;
    BeginGpuCase(count);
    ResetCurrentStreams();

    SeedGpus(count, seed);
    if (!with_gpus) return;
    TORCH_CHECK(
        !HasLibtorchCuda(),
        "the program has loaded libtorch_cuda, beside which the emulated GPU cannot work. Link "
        "ranktest::emulated_gpu in place of torch and of ranktest::ranktest, in its libraries "
        "too.");
    // On the caller's thread, the kernels of a backward have the user's line.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    StopWatchingHost();
  }

  at::Device ChooseDevice() override {
    const Assignment& mine = ThisRank().assignment();
    const at::Device device(at::kCUDA, static_cast<c10::DeviceIndex>(mine.placement.local_rank *
                                                                     mine.spec.gpus_per_rank));
    if (mine.spec.group) c10::impl::getDeviceGuardImpl(c10::kCUDA)->setDevice(device);
    return device;
  }

  BackendPointer AsNccl(BackendPointer recording) override {
    return MakeStreamBackend(std::move(recording));
  }

  void EndTest() override { EndGpuCase(); }
  void ForgetReports() override { ForgetGpuReports(); }
  std::uint64_t PeakBytes() override { return TheGpus().Held().peak; }
  bool IsAsNew() override { return TheGpus().Held().now == 0 && SeesAllGpus(); }
  bool HoldsSharedMemory() override { return TheGpus().HostBounds().first != 0; }
  bool ExplainFault(const void* address, bool write) override {
    return ExplainGpuFault(address, write);
  }
};

}  // namespace

// The CMake target names this symbol to the linker.
extern "C" [[gnu::constructor(103)]] void RanktestLoadEmulatedGpu() {
  if (InstalledEmulator() != nullptr) return;
  RegisterCudaHooks();
  InstalledEmulator() = new Emulator;
  if (HasLibtorchCuda()) return;
  // Now, since the program's static objects may already make tensors.
  RegisterKernels();
  RegisterDeviceGuard();
  c10::SetAllocator(c10::kCUDA, GpuAllocator(), /*priority=*/1);
}

}  // namespace ranktest::internal
