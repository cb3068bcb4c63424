#include "harness/runner/rank/joining.h"

#include <utility>

#include "harness/runner/rank/context.h"

namespace ranktest::internal {

Joining::Joining(CallKind kind, Attendance attendance, Connect connect) {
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
  std::promise<void> promise;
  connected_ = promise.get_future();
  // While the call is unfinished, the rank is not kept and runs no static destructors.
  const OpenCall::Ending ending = OpenCall(rank.open_calls(), call, nullptr, false).End();
  thread_ = std::thread([&log = rank.calls(), number = number_, ending,
                         promise = std::move(promise), connect = std::move(connect)]() mutable {
    try {
      std::exchange(connect, {})(log.AwaitProceed(number).arrivals);
      promise.set_value();
    } catch (...) {
      promise.set_exception(std::current_exception());
    }
    ending.Completed();
  });
}

Joining::~Joining() {
  if (thread_.joinable()) done() ? thread_.join() : thread_.detach();
}

bool Joining::done() const {
  return connected_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void Joining::Wait() {
  std::call_once(joined_, [this] {
    {
      const CallLog::Waiting waiting(ThisRank().calls(), number_);
      thread_.join();
    }
    ThisRank().turns().AfterWait(number_);
  });
  connected_.get();
}

}  // namespace ranktest::internal
