// The devices of the Gloo groups that the harness makes. Each is a thread with its connections.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include <gloo/transport/device.h>

namespace ranktest::internal {

// They pass from case to case. Thread-safe.
class GlooDevices {
 public:
  using Device = std::shared_ptr<gloo::transport::Device>;

  // It is made on first use.
  Device Get(std::size_t nth);
  std::vector<Device> All();
  // For a rank that is about to exit. A case of N ranks would otherwise leave N(N-1)/2 ports
  // unusable for a minute, and a long run would find none left. Gloo does the same when a group is
  // destroyed, which takes longer than a small case.
  void SkipTimeWaits();

 private:
  std::mutex mutex_;
  std::vector<Device> devices_;
  std::vector<int> event_loops_;  // Their instances of epoll.
};

}  // namespace ranktest::internal
