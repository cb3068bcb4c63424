// What the runtime asks of ranktest::emulated_gpu, which installs itself when it is linked.
#pragma once

#include <cstdint>

#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

class GpuEmulator {
 public:
  virtual ~GpuEmulator() = default;

  // On a rank, before any of the user's code. Outside ranks, at the first use of a GPU.
  virtual void BeginCase(std::uint64_t seed) = 0;
  // The rank's own GPU. It becomes the current one if the case has a group.
  virtual at::Device ChooseDevice() = 0;
  // A backend that behaves as ProcessGroupNCCL, and has a recording one carry the bytes.
  virtual BackendPointer AsNccl(BackendPointer recording) = 0;
  // Waits until all that the rank has launched is done.
  virtual void EndTest() = 0;
  virtual void ForgetReports() = 0;
  virtual std::uint64_t PeakBytes() = 0;
  // False if anything is still allocated on a GPU, or if the test has hidden some of the GPUs,
  // which autograd counts only once.
  virtual bool IsAsNew() = 0;
  // As Runtime's.
  virtual bool HoldsSharedMemory() = 0;
  // As Runtime's. It reports a misuse if the address is a GPU's, and a race if it is guarded.
  virtual bool ExplainFault(const void* address, bool write) = 0;
};

// Null in a program that does not link it.
GpuEmulator*& InstalledEmulator();

}  // namespace ranktest::internal
