#include "harness/support/os/environment.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

namespace ranktest::internal {

std::vector<std::string> CurrentEnvironment() {
  std::vector<std::string> environment;
  for (char* const* entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    environment.emplace_back(*entry);
  }
  return environment;
}

void ReplaceEnvironment(const std::vector<std::string>& environment) {
  clearenv();
  for (const std::string& entry : environment) {
    const std::size_t equals = entry.find('=');
    setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
  }
}

std::string OwnProgram() {
  const std::filesystem::path link = "/proc/self/exe";
  std::error_code error;
  const std::filesystem::path path = std::filesystem::read_symlink(link, error);
  // The link still works after the program was rebuilt, but names the process "exe".
  return !error && std::filesystem::exists(path, error) ? path : link;
}

}  // namespace ranktest::internal
