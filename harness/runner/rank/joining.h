// A member on its way into a group that the program makes itself. It meets the others and connects
// on a thread of its own, so that one thread of the program can bring several members.
#pragma once

#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "harness/runner/protocol/event.h"

namespace ranktest::internal {

class Joining {
 public:
  using Connect = std::function<void(const std::vector<Arrival>&)>;

  // Makes the call, and does not wait. `connect` runs once all members have come, which may be
  // after this object has gone.
  Joining(CallKind kind, Attendance attendance, Connect connect);
  Joining(const Joining&) = delete;
  Joining& operator=(const Joining&) = delete;
  ~Joining();

  bool done() const;
  // Throws what `connect` has thrown. Any thread may call it, any number of times.
  void Wait();

 private:
  std::uint64_t number_ = 0;
  std::shared_future<void> connected_;
  std::thread thread_;
  std::once_flag joined_;
};

}  // namespace ranktest::internal
