// A call that a backend has taken, as the test sees it: whether it waits for the call, and what it
// learns of the call's end.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "harness/runner/calls/bytes_in_use.h"
#include "harness/runner/calls/call_log.h"

namespace ranktest::internal {

class OpenCall;

// All such calls of a rank in one case.
class OpenCalls {
 public:
  explicit OpenCalls(CallLog& log) : log_(log) {}

  BytesInUse& bytes() { return bytes_; }

  // Reports it if the call's guarded bytes have changed.
  void Verify(std::uint64_t number);
  // At the end of the test: reports those that it still holds and has never waited for.
  void ReportUnawaited();
  // Whether the backend may still be working on one.
  bool AnyUnfinished();
  // Whether an OpenCall still exists.
  bool AnyHeld() const { return held_ > 0; }

 private:
  friend class OpenCall;

  CallLog& log_;
  BytesInUse bytes_;
  std::atomic<int> held_{0};
  std::mutex mutex_;
  std::map<std::uint64_t, const OpenCall*> unawaited_;
  // Gloo loses the data of a transfer whose handle is destroyed, or hangs its peer.
  std::map<std::uint64_t, std::shared_ptr<void>> unfinished_;
};

// If it goes and was never waited for, that is reported as misuse. Any thread may use it.
class OpenCall {
 public:
  // `handle` is the backend's for the call. With `times_out`, the backend ends it in time to be
  // seen.
  OpenCall(OpenCalls& all, Call call, std::shared_ptr<void> handle, bool times_out);
  OpenCall(const OpenCall&) = delete;
  OpenCall& operator=(const OpenCall&) = delete;
  ~OpenCall();

  const Call& call() const { return call_; }

  // Runs `wait`, which returns false if the call was aborted, and may throw. If it returns true,
  // call End().Completed() next. A `timeout` of zero is none.
  bool Wait(std::chrono::milliseconds timeout, const std::function<bool()>& wait);
  // The test has asked whether the call is complete, and it is not.
  void Poll();
  void Abort();
  // On NCCL a call runs to its end whether or not anybody waits, and a later wait may cover it.
  void NeedsNoWait();

  // Tells of the end of a call. It does not hold the OpenCall.
  class Ending {
   public:
    // `source` is given for recvAnysource.
    void Completed(int source = -1) const;
    // `seen` says whether the test gets to know.
    void Failed(const std::string& message, bool seen = true) const;

   private:
    friend OpenCall;
    Ending(OpenCalls& all, std::uint64_t number) : all_(&all), number_(number) {}
    // True the first time.
    bool Finish() const;

    OpenCalls* all_;
    std::uint64_t number_;
  };
  // From now on the call counts as waited for.
  Ending End();
  // The same for a test that has taken the call's future. Until the result goes, completing the
  // call could wake a thread or run a callback.
  std::shared_ptr<Ending> EndInCallback();

 private:
  friend OpenCalls;

  // True the first time.
  bool MarkAwaited();
  void Need();

  OpenCalls& all_;
  Call call_;
  bool times_out_;
  bool needs_wait_ = true;
  std::atomic<bool> needed_{false};
};

}  // namespace ranktest::internal
