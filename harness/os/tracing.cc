#include "harness/os/tracing.h"

#include <sys/prctl.h>

#include <string>

#include "harness/os/descriptor.h"

namespace ranktest::internal {

void AllowAnyTracer() { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }

bool IsTraced() {
  return ReadFile("/proc/self/status").value_or("").find("\nTracerPid:\t0\n") == std::string::npos;
}

}  // namespace ranktest::internal
