#include "harness/libraries/torch/c10d/gloo_devices.h"

#include <algorithm>

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "harness/runner/rank/context.h"
#include "harness/support/base/text.h"
#include "harness/support/os/epoll.h"
#include "harness/support/os/network.h"

namespace ranktest::internal {
namespace {

// By address, since the default looks the host's name up. Lazy connections can hang.
GlooDevices::Device MakeGlooDevice() {
  const Assignment& mine = ThisRank().assignment();
  const std::string interface =
      mine.on_cluster ? ByName(mine.surroundings.environment)["GLOO_SOCKET_IFNAME"] : "";
  if (interface.empty())
    return c10d::ProcessGroupGloo::createDeviceForHostname(mine.placement.own_address,
                                                           /*lazyInit=*/false);
  return c10d::ProcessGroupGloo::createDeviceForInterface(Split(interface, ',').front(),
                                                          /*lazyInit=*/false);
}

}  // namespace

GlooDevices::Device GlooDevices::Get(std::size_t nth) {
  const std::scoped_lock lock(mutex_);
  while (devices_.size() <= nth) {
    const std::set<int> before = EpollInstances();
    devices_.push_back(MakeGlooDevice());
    std::set<int> made = EpollInstances();
    std::erase_if(made, [&](int fd) { return before.contains(fd); });
    // Of two, one is the program's.
    if (made.size() == 1) event_loops_.push_back(*made.begin());
  }
  return devices_[nth];
}

std::vector<GlooDevices::Device> GlooDevices::All() {
  const std::scoped_lock lock(mutex_);
  return devices_;
}

void GlooDevices::SkipTimeWaits() {
  const std::scoped_lock lock(mutex_);
  for (const int loop : event_loops_)
    std::ranges::for_each(DescriptorsPolledBy(loop), SkipTimeWait);
}

}  // namespace ranktest::internal
