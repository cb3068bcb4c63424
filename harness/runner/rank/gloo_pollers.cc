#include "harness/runner/rank/gloo_pollers.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "harness/runner/rank/context.h"
#include "harness/support/base/text.h"
#include "harness/support/os/epoll.h"
#include "harness/support/os/network.h"
#include "harness/support/os/tuning.h"

namespace ranktest::internal {
namespace {

struct GlooPollers {
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> devices;
  std::vector<int> event_loops;  // Their instances of epoll.
};

GlooPollers& ThePollers() {
  static auto* const pollers = new GlooPollers;
  return *pollers;
}

// By address, since the default looks the machine's name up.
GlooEndpoint OwnEndpoint() {
  const Assignment& mine = ThisRank().assignment();
  const std::string interfaces =
      mine.on_cluster ? ByName(mine.surroundings.environment)["GLOO_SOCKET_IFNAME"] : "";
  return {interfaces.substr(0, interfaces.find(',')), mine.placement.own_address};
}

}  // namespace

std::shared_ptr<void> StartGlooPoller(
    const std::function<std::shared_ptr<void>(const GlooEndpoint&)>& make) {
  GlooPollers& pollers = ThePollers();
  const std::scoped_lock lock(pollers.mutex);
  const std::set<int> before = EpollInstances();
  // The poller spins on a lock, and would otherwise push out the very thread that holds it.
  StartThreadsAsBatch([&] { pollers.devices.push_back(make(OwnEndpoint())); });
  std::set<int> made = EpollInstances();
  std::erase_if(made, [&](int fd) { return before.contains(fd); });
  // Of two, one is the program's.
  if (made.size() == 1) pollers.event_loops.push_back(*made.begin());
  ThisRank().calls().waits().ExemptPollingThread(pollers.devices.back().get());
  return pollers.devices.back();
}

void ExemptGlooPollers() {
  const std::scoped_lock lock(ThePollers().mutex);
  for (const auto& device : ThePollers().devices)
    ThisRank().calls().waits().ExemptPollingThread(device.get());
}

void SkipTimeWaitsOfGloo() {
  const std::scoped_lock lock(ThePollers().mutex);
  for (const int loop : ThePollers().event_loops)
    std::ranges::for_each(DescriptorsPolledBy(loop), SkipTimeWait);
}

}  // namespace ranktest::internal
