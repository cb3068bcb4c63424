#include "harness/runner/calls/open_call.h"

#include <exception>
#include <utility>

namespace ranktest::internal {

void OpenCalls::ReportUnawaited() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [number, open] : std::exchange(unawaited_, {}))
    open->needs_wait_ ? log_.ReportNeverAwaited(open->call()) : log_.Need(number);
}

void OpenCalls::Verify(std::uint64_t number) {
  if (auto call = bytes_.Verify(number)) log_.Report({Misuse::kChangedInFlight, std::move(*call)});
}

bool OpenCalls::AnyUnfinished() {
  const std::scoped_lock lock(mutex_);
  return !unfinished_.empty();
}

OpenCall::OpenCall(OpenCalls& all, Call call, std::shared_ptr<void> handle, bool times_out)
    : all_(all), call_(std::move(call)), times_out_(times_out) {
  ++all_.held_;
  const std::scoped_lock lock(all_.mutex_);
  all_.unawaited_[call_.number] = this;
  all_.unfinished_[call_.number] = std::move(handle);
}

OpenCall::~OpenCall() {
  if (const bool is_unawaited = MarkAwaited(); is_unawaited && needs_wait_) {
    all_.log_.ReportNeverAwaited(call_);
    all_.bytes_.End(call_.number);
  } else if (is_unawaited) {
    Need();
    End().Completed();
  }
  --all_.held_;
}

bool OpenCall::MarkAwaited() {
  const std::scoped_lock lock(all_.mutex_);
  return all_.unawaited_.erase(call_.number) != 0;
}

void OpenCall::Need() {
  if (!times_out_ && !needed_.exchange(true)) all_.log_.Need(call_.number);
}

bool OpenCall::Wait(std::chrono::milliseconds timeout, const std::function<bool()>& wait) {
  const bool gives_up = all_.log_.EndsInTime(timeout);
  if (!gives_up) Need();
  try {
    const CallLog::Waiting waiting(all_.log_, call_.number);
    if (wait()) return true;
    // The abort may have come before this wait.
    Abort();
    return false;
  } catch (const std::exception& error) {
    needed_ = false;
    const Ending ending = End();
    if (gives_up) {
      // The backend may go on with it.
      all_.bytes_.End(call_.number);
      all_.log_.Fail(call_.number, error.what());
    } else {
      ending.Failed(error.what());
    }
    throw;
  }
}

void OpenCall::NeedsNoWait() {
  const std::scoped_lock lock(all_.mutex_);
  needs_wait_ = false;
}

void OpenCall::Poll() { Need(); }

void OpenCall::Abort() {
  MarkAwaited();
  needed_ = false;
  all_.bytes_.End(call_.number);
  all_.log_.Abort(call_.number);
}

OpenCall::Ending OpenCall::End() {
  MarkAwaited();
  return {all_, call_.number};
}

std::shared_ptr<OpenCall::Ending> OpenCall::EndInCallback() {
  Need();
  all_.log_.waits().Begin(call_.number);
  return {new Ending(End()), [](const Ending* ending) {
            ending->all_->log_.waits().End(ending->number_);
            delete ending;
          }};
}

bool OpenCall::Ending::Finish() const {
  all_->bytes_.End(number_);
  std::unique_lock lock(all_->mutex_);
  const auto handle = all_->unfinished_.extract(number_);
  lock.unlock();
  return !handle.empty();
}

void OpenCall::Ending::Completed(int source) const {
  all_->Verify(number_);
  all_->bytes_.Complete(number_);
  if (Finish()) all_->log_.Complete(number_, source);
}

void OpenCall::Ending::Failed(const std::string& message, bool seen) const {
  Finish();
  all_->log_.Fail(number_, message, seen);
}

}  // namespace ranktest::internal
