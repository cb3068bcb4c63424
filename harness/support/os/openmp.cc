#include "harness/support/os/openmp.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <filesystem>
#include <string>

namespace ranktest::internal {

namespace {

constexpr std::string_view kMarkerStart = "/dev/shm/__KMP_REGISTERED_LIB_";

std::string Marker(pid_t pid) {
  return std::string(kMarkerStart) + std::to_string(pid) + "_" + std::to_string(getuid());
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

void RemoveOpenMpMarkersSince(std::time_t start) {
  std::error_code error;
  for (std::filesystem::directory_iterator it("/dev/shm", error), end; !error && it != end;
       it.increment(error)) {
    const std::string& path = it->path().native();
    if (!path.starts_with(kMarkerStart)) continue;
    pid_t pid = 0;
    std::from_chars(path.data() + kMarkerStart.size(), path.data() + path.size(), pid);
    struct stat status{};
    if (path == Marker(pid) && stat(path.c_str(), &status) == 0 && status.st_mtime >= start &&
        kill(pid, 0) != 0 && errno == ESRCH)
      unlink(path.c_str());
  }
}

}  // namespace ranktest::internal
