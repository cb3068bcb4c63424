// A rank's side of the communication checks: it numbers and reports calls.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/runner/calls/waits.h"
#include "harness/runner/protocol/event.h"
#include "harness/runner/protocol/uplink.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {

class CallLog {
 public:
  CallLog(const Assignment& assignment, Uplink& uplink, const std::atomic<std::uint64_t>& failures,
          const std::atomic<bool>& cut_short);

  // Whether the supervisor wants to hear of the backend's calls.
  bool reporting() const { return check_ || trace_ || recovery_ || scheduled_; }
  // Of the calls so far.
  std::uint64_t count() const { return calls_; }

  bool any_failed() const { return any_failed_; }

  // In microseconds on the supervisor's clock.
  std::int64_t Now() const;

  // Announces a group, and returns its number. The nth group of one name and membership on this
  // rank is the nth on its other members.
  int JoinGroup(const std::string& name, const std::vector<int>& members, Transport transport);
  // The same for members that have agreed on a key, of which a rank may hold several. A member
  // whose rank is not known is -1.
  int JoinAsMember(const std::string& key, const std::vector<int>& members, int member,
                   Transport transport = Transport::kGloo);

  // What the group is called on all its members.
  std::string GroupKey(int group);

  // The number of the place from which the caller was called. The default is enough for the
  // harness's own frames and libtorch's inline ones in an unoptimised build. Communication is
  // wrapped in the user's own layers too.
  int CallerSite(std::size_t frames = 20);
  int SiteOfCall() { return CallerSite(48); }
  int SiteAt(const char* file, int line);

  // Fills in the number, time and failure count, and reports the call.
  void Begin(Call& call);
  void Settle(std::uint64_t number, bool refused);
  // Between these two, a queued call runs. It ends by itself after `timeout`, unless that is zero.
  void Start(std::uint64_t number, std::chrono::milliseconds timeout);
  void End(std::uint64_t number);
  // `source` is given for recvAnysource.
  void Complete(std::uint64_t number, int source = -1);
  void Fail(std::uint64_t number, const std::string& message, bool seen = true);
  void Need(std::uint64_t number);
  void Abort(std::uint64_t number);
  // Once for each kind and pair of places.
  void Report(Misused misused);
  void ForgetReports();
  void ReportNeverAwaited(const Call& call);

  // Whether a wait with this timeout ends before the case's deadline. Zero or less is none.
  bool EndsInTime(std::chrono::milliseconds timeout) const {
    return timeout.count() > 0 && timeout < time_allowed_;
  }

  Waits& waits() { return waits_; }
  // While one exists, its thread blocks until the call completes.
  class Waiting {
   public:
    Waiting(CallLog& log, std::uint64_t number);
    Waiting(const Waiting&) = delete;
    Waiting& operator=(const Waiting&) = delete;
    ~Waiting();

   private:
    CallLog& log_;
    CallAwaited wait_;
  };

  // Makes a call that the supervisor serves, waits until it is complete, and returns its number.
  // Throws std::runtime_error for a new group of which an injected fault has ended a member.
  std::uint64_t Serve(Call call);
  bool HasProceeded(std::uint64_t number);
  internal::Proceed AwaitProceed(std::uint64_t number);
  // Nothing if it has not come by then.
  std::optional<internal::Proceed> AwaitProceed(std::uint64_t number,
                                                std::chrono::milliseconds timeout);
  // In place of a wait. `then` runs on any thread, and must not block.
  void OnProceed(std::uint64_t number, std::function<void(const internal::Proceed&)> then);
  void Proceed(const internal::Proceed& proceed);

 private:
  const int rank_;
  const bool check_;
  const bool trace_;
  const bool recovery_;
  const bool scheduled_;
  const bool expects_failure_;
  const std::int64_t clock_offset_us_;
  const std::chrono::milliseconds time_allowed_;
  const bool on_cluster_;
  Uplink& uplink_;
  const std::atomic<std::uint64_t>& failures_;
  const std::atomic<bool>& cut_short_;
  Waits waits_;
  std::atomic<bool> any_failed_{false};

  std::mutex mutex_;
  std::atomic<std::uint64_t> calls_{0};
  std::map<std::string, int> groups_by_name_;
  std::map<int, std::string> keys_;
  int groups_ = kHarnessGroup;

  std::map<std::vector<std::uintptr_t>, int> sites_;
  CallerFinder::KnownStacks known_stacks_;
  std::set<std::tuple<Misuse, int, int>> misuses_;

  std::map<std::uint64_t, internal::Proceed> proceeded_;
  std::map<std::uint64_t, std::function<void(const internal::Proceed&)>> on_proceed_;
  std::condition_variable proceed_;
};

}  // namespace ranktest::internal
