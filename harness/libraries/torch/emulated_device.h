// What the runtime asks of libtorch's emulated kCUDA, which installs itself when it is linked.
#pragma once

#include <cstdint>

#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

class EmulatedDevice {
 public:
  virtual ~EmulatedDevice() = default;

  // After Emulator::BeginCase().
  virtual void BeginCase(std::uint64_t seed) = 0;
  // The rank's own GPU.
  virtual at::Device OwnDevice() = 0;
  // One that behaves as ProcessGroupNCCL.
  virtual BackendPointer MakeBackend(Membership membership, int member) = 0;
};

// Null in a program that does not link ranktest::emulated_gpu.
EmulatedDevice*& InstalledDevice();
// It does this itself, unless libtorch_cuda is loaded. That one's kernels must be taken out first.
void RegisterAsCuda();

}  // namespace ranktest::internal
