// What the runtime asks of ranktest::emulated_gpu, which installs itself when it is linked.
#pragma once

#include <cstdint>

#include "harness/torch/request.h"

namespace ranktest::internal {

class GpuEmulator {
 public:
  virtual ~GpuEmulator() = default;

  // On a rank, before any of the user's code. Unless `with_gpus`, the case sees none.
  virtual void BeginCase(bool with_gpus) = 0;
  // The rank's own GPU. It becomes the current one if the case has a group.
  virtual at::Device ChooseDevice() = 0;
  // A backend that behaves as ProcessGroupNCCL, and has `gloo` carry the bytes.
  virtual BackendPointer AsNccl(BackendPointer gloo, c10::intrusive_ptr<c10d::Store> store) = 0;
  // Until all that the rank has launched is done.
  virtual void Wait() = 0;
  // Reports a misuse if the address is a GPU's.
  virtual void ExplainBadAddress(std::uintptr_t address) = 0;
};

// Null in a program that does not link it.
GpuEmulator*& InstalledEmulator();

}  // namespace ranktest::internal
