// Lets every function of NVIDIA's libraries link, so that no call reaches them. These are weak, so
// a mock of the program's own wins.
//
// The tables say what becomes of each function, and docs/functions.md is made from them.
//   E: it is emulated, and defined elsewhere.
//   X: it fails the case by its name.
//   Q: it is a question to NVML, whose answer is "not supported".
//   N: it only marks something for a profiler, and does nothing.

#include "harness/libraries/cuda/refusals.h"

namespace ranktest::internal {

// NOLINTBEGIN
#define E(name)
#define Q(name) \
  extern "C" [[gnu::weak]] int name() { return 3; }
#define N(name) \
  extern "C" [[gnu::weak]] long name() { return 0; }
#define X(name) \
  extern "C" [[gnu::weak]] int name() { return RefuseFunction(NvidiaLibrary::LIBRARY, #name); }

#define LIBRARY kRuntime
#include "harness/libraries/cuda/runtime.inc"
#undef LIBRARY

#define LIBRARY kDriver
#include "harness/libraries/cuda/driver.inc"
#undef LIBRARY

#define LIBRARY kNccl
#include "harness/libraries/cuda/nccl.inc"
#undef LIBRARY

#define LIBRARY kCublas
#include "harness/libraries/cuda/cublas.inc"
#undef LIBRARY

#define LIBRARY kCurand
#include "harness/libraries/cuda/curand.inc"
#undef LIBRARY

#define LIBRARY kNvml
#include "harness/libraries/cuda/nvml.inc"
#undef LIBRARY

#include "harness/libraries/cuda/nvtx.inc"

#define LIBRARY kCudnn
#include "harness/libraries/cuda/cudnn.inc"
#undef LIBRARY
// NOLINTEND

}  // namespace ranktest::internal
