#include "harness/emulator/kernels/lanes.h"

namespace ranktest::internal::ptx {

Isa BestIsa() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every processor that has these has the rest of the level.
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq"))
    return Isa::kAvx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2"))
    return Isa::kAvx2;
#endif
  return Isa::kPortable;
}

}  // namespace ranktest::internal::ptx
