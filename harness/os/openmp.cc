#include "harness/os/openmp.h"

#include <dlfcn.h>
#include <unistd.h>

#include <string>

namespace ranktest::internal {

namespace {

std::string Marker(pid_t pid) {
  return "/dev/shm/__KMP_REGISTERED_LIB_" + std::to_string(pid) + "_" + std::to_string(getuid());
}

}  // namespace

bool OpenMpIsFresh() {
  const auto unmarked = [](pid_t pid) { return access(Marker(pid).c_str(), F_OK) != 0; };
  // The parent may be the warm process of which this process is a copy.
  return dlsym(RTLD_DEFAULT, "kmp_set_blocktime") != nullptr && access("/dev/shm", W_OK) == 0 &&
         unmarked(getpid()) && unmarked(getppid());
}

void SetOpenMpThreads(int threads) {
  if (void* const set = dlsym(RTLD_DEFAULT, "omp_set_num_threads")) {
    reinterpret_cast<void (*)(int)>(set)(threads);
  }
}

void RemoveOpenMpMarker(pid_t pid) { unlink(Marker(pid).c_str()); }

}  // namespace ranktest::internal
