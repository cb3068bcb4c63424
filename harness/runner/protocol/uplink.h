// A rank's way of sending events. Any thread may use it, and a forked child of the rank is mute.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

#include "harness/runner/protocol/event.h"

namespace ranktest::internal {

class Uplink {
 public:
  // It takes whole frames. If the other end has gone, it drops them.
  using Write = std::function<void(std::string_view bytes)>;

  explicit Uplink(Write write);

  // The event is out of the process when this returns.
  void Send(const Event& event);
  // Saves a system call: the event goes with the next Send or Flush.
  void SendLater(const Event& event);
  void Flush();
  // Allocates nothing if `scratch` has room, and gives up if the crashed thread was in mid-send.
  void SendFromSignalHandler(const Event& event, std::string& scratch);

  // From now on all that is sent is dropped, but for failed calls and what SendLast is given.
  void Mute() { muted_ = true; }
  bool muted() const { return muted_; }
  void SendLast(const Event& event);

  bool InForkedChild() const;

 private:
  void FlushLocked();

  Write write_;
  pid_t pid_;
  std::mutex mutex_;
  std::string pending_;
  std::atomic<bool> muted_{false};
};

}  // namespace ranktest::internal
