#include "harness/runner/rank/meeting.h"

#include <utility>

#include "harness/runner/rank/context.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {

Meeting::Meeting(CallKind kind, Attendance attendance) {
  RankContext& rank = ThisRank();
  Call call;
  call.kind = kind;
  call.group = kNoGroup;
  call.attendance = std::move(attendance);
  call.site = rank.calls().SiteOfCall();
  rank.turns().BeforeCall();
  rank.fault_injector().BeforeCall();
  rank.calls().Begin(call);
  number_ = call.number;
}

bool Meeting::is_over() const { return is_over_ || ThisRank().calls().HasProceeded(number_); }

const std::vector<Arrival>& Meeting::Wait(std::chrono::milliseconds timeout) {
  if (is_over_) return arrivals_;
  RankContext& rank = ThisRank();
  {
    const std::scoped_lock lock(mutex_);
    if (is_over_) return arrivals_;
    const CallLog::Waiting waiting(rank.calls(), number_);
    if (auto proceed =
            rank.calls().AwaitProceed(number_, timeout.count() > 0 ? timeout : kBackendTimeout))
      arrivals_ = std::move(proceed->arrivals);
    is_over_ = true;
  }
  if (is_whole_call_) rank.calls().Complete(number_);
  rank.turns().AfterWait(number_);
  return arrivals_;
}

}  // namespace ranktest::internal
