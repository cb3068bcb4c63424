#include "harness/runner/calls/call_log.h"

#include <algorithm>
#include <exception>
#include <stdexcept>
#include <utility>

#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/machine.h"
#include "harness/support/stacks/frame.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {

CallLog::CallLog(const Assignment& assignment, Uplink& uplink,
                 const std::atomic<std::uint64_t>& failures, const std::atomic<bool>& cut_short)
    : rank_(assignment.rank),
      check_(assignment.spec.check),
      trace_(assignment.spec.trace),
      recovery_(TestsRecovery(assignment.spec)),
      scheduled_(IsScheduled(assignment.spec)),
      expects_failure_(!assignment.spec.expected_failure.empty()),
      clock_offset_us_(assignment.placement.clock_offset_us),
      time_allowed_(TimeAllowed(assignment.spec)),
      on_cluster_(assignment.on_cluster),
      uplink_(uplink),
      failures_(failures),
      cut_short_(cut_short),
      waits_(uplink, std::chrono::steady_clock::now() + time_allowed_) {}

std::int64_t CallLog::Now() const { return MonotonicMicroseconds() + clock_offset_us_; }

int CallLog::JoinGroup(const std::string& name, const std::vector<int>& members,
                       Transport transport) {
  std::string key = name;
  if (name != kWorldKey) {
    key += "/" + JoinNumbers(members, ",");
    const std::scoped_lock lock(mutex_);
    key += "#" + std::to_string(++groups_by_name_[key]);
  }
  return JoinAsMember(key, members,
                      static_cast<int>(std::ranges::find(members, rank_) - members.begin()),
                      transport);
}

int CallLog::JoinAsMember(const std::string& key, const std::vector<int>& members, int member,
                          Transport transport) {
  const std::scoped_lock lock(mutex_);
  uplink_.SendLater(GroupJoined{++groups_, key, members, member, transport});
  keys_[groups_] = key;
  return groups_;
}

std::string CallLog::GroupKey(int group) {
  const std::scoped_lock lock(mutex_);
  return keys_.at(group);
}

int CallLog::CallerSite(std::size_t frames) {
  if (!reporting()) return 0;
  const std::scoped_lock lock(mutex_);
  const std::vector<std::uintptr_t>& stack = SharedCallerFinder().Find(frames, known_stacks_);
  const auto [site, is_new] = sites_.try_emplace(stack, static_cast<int>(sites_.size()) + 1);
  if (is_new) uplink_.SendLater(SiteSeen{site->second, "", 0, PortableStack(stack)});
  return site->second;
}

int CallLog::SiteAt(const char* file, int line) {
  const std::scoped_lock lock(mutex_);
  const auto [site, is_new] = sites_.try_emplace(
      {reinterpret_cast<std::uintptr_t>(file), static_cast<std::uintptr_t>(line)},
      static_cast<int>(sites_.size()) + 1);
  if (is_new) uplink_.SendLater(SiteSeen{site->second, file, line, ""});
  return site->second;
}

void CallLog::Begin(Call& call) {
  waits_.NoteActivity();
  if (call.kind == CallKind::kRecvAnysource && !IsMpi(call) && on_cluster_) waits_.DistrustRest();
  const std::scoped_lock lock(mutex_);
  call.number = ++calls_;
  thread_local const int thread = CurrentThreadId();
  if (call.thread >= 0) call.thread = thread;  // A graph's launch has one below 0.
  call.failures_before = failures_;
  call.time_us = Now();
  if (IsAnsweredBySupervisor(call)) {
    uplink_.Send(CallMade{call});
  } else if (reporting()) {
    // If the backend blocks, the control thread sends it; if the backend aborts, the crash handler
    // does.
    uplink_.SendLater(CallMade{call});
  }
}

void CallLog::Settle(std::uint64_t number, bool refused) {
  if (reporting()) uplink_.SendLater(CallSettled{number, refused});
}

void CallLog::Start(std::uint64_t number, std::chrono::milliseconds timeout) {
  waits_.BeginRunning(number, EndsInTime(timeout));
  if (reporting()) uplink_.SendLater(CallStarted{number});
}

void CallLog::End(std::uint64_t number) {
  waits_.EndRunning(number);
  // The next turn is given only after that.
  scheduled_ ? uplink_.Send(CallCompleted{number, -1, Now()}) : Complete(number);
}

void CallLog::Complete(std::uint64_t number, int source) {
  if (trace_ || (reporting() && source >= 0)) {
    uplink_.SendLater(CallCompleted{number, source, Now()});
  }
}

void CallLog::Fail(std::uint64_t number, const std::string& message, bool seen) {
  any_failed_ = true;
  uplink_.Send(CallFailed{number, CutMiddle(WithoutTorchFrames(message), kMaxMessageBytes), seen});
}

void CallLog::Need(std::uint64_t number) {
  if (reporting()) uplink_.SendLater(CallNeeded{number});
}

void CallLog::Abort(std::uint64_t number) {
  if (reporting()) uplink_.Send(CallAborted{number});
}

void CallLog::Report(Misused misused) {
  const std::scoped_lock lock(mutex_);
  // Any one of them may be the one that is expected.
  if (misuses_.emplace(misused.misuse, misused.call.site, misused.by_site).second ||
      expects_failure_)
    uplink_.Send(std::move(misused));
}

void CallLog::ForgetReports() {
  const std::scoped_lock lock(mutex_);
  misuses_.clear();
}

// A test that fails or skips leaves its calls behind as a matter of course. So does one that
// recovers from an error.
void CallLog::ReportNeverAwaited(const Call& call) {
  if (!check_ || cut_short_ || std::uncaught_exceptions() > 0 || (recovery_ && any_failed_)) return;
  Report({Misuse::kNeverAwaited, call});
}

CallLog::Waiting::Waiting(CallLog& log, std::uint64_t number)
    : log_(log), wait_{number, log.trace_ ? log.Now() : 0, 0} {
  if (log_.trace_) log_.uplink_.SendLater(wait_);
  log_.waits_.Begin(number);
  if (log_.scheduled_) log_.waits_.BeginBlocking();
}

CallLog::Waiting::~Waiting() {
  if (log_.scheduled_) log_.waits_.EndBlocking();
  log_.waits_.End(wait_.number);
  if (!log_.trace_) return;
  wait_.end_us = log_.Now();
  log_.uplink_.SendLater(wait_);
}

std::uint64_t CallLog::Serve(Call call) {
  if (uplink_.InForkedChild()) {
    throw std::logic_error(
        "ranktest: " + std::string(CallName(call.kind)) +
        " cannot be used in a process that a rank forked, such as a death test.");
  }
  Begin(call);
  if (call.group != kNoGroup) {
    const Waiting waiting(*this, call.number);
    if (const int lost = AwaitProceed(call.number).lost_member; lost >= 0) {
      const std::string message =
          "ranktest: the group cannot be made, since its member " + NameRanks({lost}) + " is lost.";
      Fail(call.number, message);
      throw std::runtime_error(message);
    }
  }
  Complete(call.number);
  return call.number;
}

bool CallLog::HasProceeded(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  return proceeded_.contains(number);
}

Proceed CallLog::AwaitProceed(std::uint64_t number) {
  std::unique_lock lock(mutex_);
  proceed_.wait(lock, [&] { return proceeded_.contains(number); });
  return proceeded_.extract(number).mapped();
}

std::optional<Proceed> CallLog::AwaitProceed(std::uint64_t number,
                                             std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!proceed_.wait_for(lock, timeout, [&] { return proceeded_.contains(number); }))
    return std::nullopt;
  return proceeded_.extract(number).mapped();
}

void CallLog::OnProceed(std::uint64_t number, std::function<void(const internal::Proceed&)> then) {
  std::unique_lock lock(mutex_);
  const auto early = proceeded_.extract(number);
  if (!early) {
    on_proceed_[number] = std::move(then);
    return;
  }
  lock.unlock();
  then(early.mapped());
}

void CallLog::Proceed(const internal::Proceed& proceed) {
  std::unique_lock lock(mutex_);
  if (const auto then = on_proceed_.extract(proceed.number)) {
    lock.unlock();
    then.mapped()(proceed);
    return;
  }
  proceeded_[proceed.number] = proceed;
  proceed_.notify_all();
}

}  // namespace ranktest::internal
