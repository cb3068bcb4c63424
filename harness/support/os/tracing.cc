#include "harness/support/os/tracing.h"

#include <sys/prctl.h>

#include <sstream>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

void AllowAnyTracer() { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }

bool IsTraced() {
  return ReadFile("/proc/self/status").value_or("").find("\nTracerPid:\t0\n") == std::string::npos;
}

std::string TracerName() {
  std::istringstream status(ReadFile("/proc/self/status").value_or(""));
  std::string word;
  while (status >> word && word != "TracerPid:") {
  }
  if (!(status >> word)) return "";
  const std::string name = ReadFile("/proc/" + word + "/comm").value_or("");
  return name.substr(0, name.find('\n'));
}

}  // namespace ranktest::internal
