// Lets every function of NVIDIA's libraries link, so that no call reaches them. These are weak: an
// emulated function wins, and so does a mock of the program's own.

#include "harness/libraries/cuda/refusals.h"

namespace ranktest::internal {

// NOLINTBEGIN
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

#define LIBRARY kCudnn
#include "harness/libraries/cuda/cudnn.inc"
#undef LIBRARY
// NOLINTEND

}  // namespace ranktest::internal
