#include "harness/support/os/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <sstream>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string MachineId() {
  std::error_code error;
  return ReadFile("/proc/sys/kernel/random/boot_id").value_or("") +
         std::filesystem::read_symlink("/proc/self/ns/net", error).string() + HostName();
}

int CgroupCores(const std::string& root, const std::string& cgroup) {
  int least = 0;
  for (std::filesystem::path group = cgroup;; group = group.parent_path()) {
    const auto read = [&](const std::string& folder, const std::string& name) {
      return ReadFile(std::filesystem::path(folder) / group.relative_path() / name).value_or("");
    };
    // Version 2 has both numbers in one file, and version 1 has one in each.
    std::istringstream numbers(read(root, "cpu.max") + read(root + "/cpu", "cpu.cfs_quota_us") +
                               read(root + "/cpu", "cpu.cfs_period_us"));
    double quota = 0;
    double period = 0;
    if (numbers >> quota >> period && quota > 0 && period > 0) {
      const int cores = static_cast<int>(std::ceil(quota / period));
      least = least == 0 ? cores : std::min(least, cores);
    }
    if (!group.has_relative_path()) return least;
  }
}

int UsableCores() {
  cpu_set_t mask;
  int cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                  ? CPU_COUNT(&mask)
                  : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  std::istringstream groups(ReadFile("/proc/self/cgroup").value_or(""));
  for (std::string line; std::getline(groups, line);) {
    const int quota =
        CgroupCores("/sys/fs/cgroup", line.substr(line.find(':', line.find(':') + 1) + 1));
    if (quota > 0) cores = std::min(cores, quota);
  }
  return std::max(cores, 1);
}

std::int64_t MonotonicMicroseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

}  // namespace ranktest::internal
