// Makes the emulated GPUs libtorch's kCUDA.

#include "harness/libraries/torch/emulated_device.h"

#include <dlfcn.h>

#include <c10/core/AutogradState.h>

#include "harness/emulator/collectives/member.h"
#include "harness/libraries/torch/device/c10d_parts.h"
#include "harness/libraries/torch/device/copies.h"
#include "harness/libraries/torch/device/hooks.h"
#include "harness/libraries/torch/device/kernels.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/queued_backend.h"
#include "harness/libraries/torch/device/streams.h"

namespace ranktest::internal {
namespace {

bool HasLibtorchCuda() {
  static const bool has = [] {
    void* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    // ranktest-run puts an empty one in its place.
    const bool loaded = library != nullptr && dlsym(library, "RanktestStandIn") == nullptr;
    dlerror();
    return loaded;
  }();
  return has;
}

bool is_registered = false;

class CudaDevice final : public EmulatedDevice {
 public:
  void BeginCase(std::uint64_t seed) override {
    ResetCurrentStreams();
    SeedGpus(GpusOnNode(), seed);
    if (GpusOnNode() == 0) return;
    TORCH_CHECK(
        is_registered,
        "the program has loaded libtorch_cuda, beside which the emulated GPU cannot work. Link "
        "ranktest::emulated_gpu in place of torch and of ranktest::ranktest, in its libraries "
        "too.");
    // On the caller's thread, the kernels of a backward have the user's line.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    StopWatchingHost();
  }

  at::Device OwnDevice() override { return {at::kCUDA, static_cast<c10::DeviceIndex>(OwnGpu())}; }

  BackendPointer MakeBackend(Membership membership, int member) override {
    return MakeQueuedBackend(std::move(membership), member, OwnDevice());
  }
};

}  // namespace

void RegisterAsCuda() {
  if (std::exchange(is_registered, true)) return;
  RegisterKernels();
  RegisterDeviceGuard();
  RegisterAllocators();
  RegisterC10dParts();
}

// The CMake target names this symbol to the linker.
extern "C" [[gnu::constructor(103)]] void RanktestLoadEmulatedGpu() {
  if (InstalledDevice() != nullptr) return;
  RegisterCudaHooks();
  InstalledDevice() = new CudaDevice;
  ErrorMaker() = [](const std::string& message) {
    return std::make_exception_ptr(c10::DistBackendError(message));
  };
  // Now, since the program's static objects may already make tensors.
  if (!HasLibtorchCuda()) RegisterAsCuda();
}

}  // namespace ranktest::internal
