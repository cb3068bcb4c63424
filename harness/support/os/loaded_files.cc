#include "harness/support/os/loaded_files.h"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>

namespace ranktest::internal {

namespace {

std::string VersionOf(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return std::to_string(status.st_dev) + " " + std::to_string(status.st_ino) + " " +
         std::to_string(status.st_ctim.tv_sec) + "." + std::to_string(status.st_ctim.tv_nsec);
}

}  // namespace

LoadedFiles::LoadedFiles(const std::string& program)
    : versions_{{program, VersionOf("/proc/self/exe")}} {
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* self) {
        static_cast<LoadedFiles*>(self)->versions_[module->dlpi_name] =
            VersionOf(module->dlpi_name);
        return 0;
      },
      this);
}

bool LoadedFiles::Changed() const {
  return std::ranges::any_of(versions_,
                             [](const auto& file) { return VersionOf(file.first) != file.second; });
}

}  // namespace ranktest::internal
