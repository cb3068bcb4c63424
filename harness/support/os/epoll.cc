#include "harness/support/os/epoll.h"

#include <filesystem>
#include <sstream>
#include <string>

#include "harness/support/os/descriptor.h"
#include "harness/support/os/process.h"

namespace ranktest::internal {

std::set<int> EpollInstances() {
  std::set<int> instances;
  for (const int fd : NumberedEntries("/proc/self/fd")) {
    std::error_code error;
    if (std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), error) ==
        "anon_inode:[eventpoll]")
      instances.insert(fd);
  }
  return instances;
}

std::vector<int> DescriptorsPolledBy(int epoll) {
  std::vector<int> polled;
  std::istringstream words(ReadFile("/proc/self/fdinfo/" + std::to_string(epoll)).value_or(""));
  for (std::string word; words >> word;) {
    if (word == "tfd:") words >> polled.emplace_back();
  }
  return polled;
}

}  // namespace ranktest::internal
