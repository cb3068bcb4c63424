#include "harness/runner/protocol/uplink.h"

#include <unistd.h>

#include <chrono>
#include <thread>

#include "harness/runner/protocol/codec.h"

namespace ranktest::internal {

Uplink::Uplink(Write write) : write_(std::move(write)), pid_(getpid()) {}

bool Uplink::InForkedChild() const { return getpid() != pid_; }

void Uplink::Send(const Event& event) {
  // An exit is seen in any case, and a lost connection may be what explains it.
  if (!InForkedChild() && (!muted_ || std::holds_alternative<CallFailed>(event))) SendLast(event);
}

void Uplink::SendLast(const Event& event) {
  const std::scoped_lock lock(mutex_);
  AppendFrame(kAllRanks, event, pending_);
  FlushLocked();
}

void Uplink::SendLater(const Event& event) {
  if (InForkedChild() || muted_) return;
  const std::scoped_lock lock(mutex_);
  AppendFrame(kAllRanks, event, pending_);
  constexpr std::size_t kBatch = std::size_t{16} << 10;
  if (pending_.size() >= kBatch) FlushLocked();
}

void Uplink::Flush() {
  const std::scoped_lock lock(mutex_);
  FlushLocked();
}

void Uplink::FlushLocked() {
  if (!pending_.empty()) write_(pending_);
  pending_.clear();
}

void Uplink::SendFromSignalHandler(const Event& event, std::string& scratch) {
  if (muted_) return;
  scratch.clear();
  AppendFrame(kAllRanks, event, scratch);
  for (int attempt = 0; attempt < 2000; ++attempt) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      FlushLocked();
      write_(scratch);
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  // The signal must be heard of somehow. It ends the process, since it is blocked in its handler.
  __builtin_trap();
}

}  // namespace ranktest::internal
