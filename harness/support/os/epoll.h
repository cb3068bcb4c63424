// Which descriptors a library's event loop serves, as /proc tells it.
#pragma once

#include <set>
#include <vector>

namespace ranktest::internal {

// This process's instances of epoll.
std::set<int> EpollInstances();
std::vector<int> DescriptorsPolledBy(int epoll);

}  // namespace ranktest::internal
