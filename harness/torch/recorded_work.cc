#include "harness/torch/recorded_work.h"

#include <exception>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include <ATen/ops/empty.h>

#include "harness/rank/context.h"
#include "harness/torch/write_watch.h"

namespace ranktest::internal {
namespace {

struct Unawaited {
  std::mutex mutex;
  std::map<std::uint64_t, Call> calls;
  // Gloo loses the data of a send or receive whose Work is destroyed, or hangs its peer.
  std::vector<WorkPointer> dropped;

  static Unawaited& Get() {
    static auto* const unawaited = new Unawaited;
    return *unawaited;
  }
};

void EndFlight(std::uint64_t number) {
  if (ThisRank().spec().check) WriteWatch::Get().End(number);
}

// A test that fails or skips leaves its Works behind as a matter of course.
void ReportNeverAwaited(const Call& call) {
  if (!ThisRank().spec().check || ThisRank().cut_short() || std::uncaught_exceptions() > 0) return;
  // So does one that recovers from an error.
  if (TestsRecovery(ThisRank().spec()) && ThisRank().calls().any_failed()) return;
  ThisRank().uplink().Send(Misused{Misuse::kNeverAwaited, call, "", 0});
}

// A collective fails on Gloo only for the dead rank's neighbours. The others would wait for those,
// which have gone on. A receive that times out makes Gloo close all connections of the group, so
// that every survivor gets an error, as from NCCL's abort.
void SpreadFailure(c10d::Backend* gloo, CallKind kind) {
  if (gloo == nullptr || IsPointToPoint(kind) || !TestsRecovery(ThisRank().spec())) return;
  const BackendAtWork backend;
  Tensors nothing{at::empty({1})};
  for (int peer = 0; peer < gloo->getSize(); ++peer) {
    try {
      if (peer != gloo->getRank())
        gloo->recv(nothing, peer, std::numeric_limits<int>::max())
            ->wait(std::chrono::milliseconds(1));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that is the aim.
    }
  }
}

class RecordedWork : public c10d::Work {
 public:
  RecordedWork(WorkPointer inner, std::vector<std::shared_ptr<OpenCall>> calls)
      : Work(-1, inner->retrieveOpType()), inner_(std::move(inner)), calls_(std::move(calls)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    bool waited_for_inner = false;
    bool done = true;
    // One at a time, so that the supervisor knows which call of a batch holds the rank up.
    for (const auto& call : calls_) {
      c10d::Work& work = call->work() ? *call->work() : *inner_;
      waited_for_inner = waited_for_inner || &work == inner_.get();
      done = call->Wait(work, timeout) && done;
    }
    return waited_for_inner ? done : inner_->wait(timeout) && done;
  }

  bool isCompleted() override {
    if (!inner_->isCompleted()) return false;
    for (const auto& call : calls_) call->Finish();
    return true;
  }

  FuturePointer getFuture() override {
    FuturePointer future = inner_->getFuture();
    for (const auto& call : calls_)
      call->Observe(call->work() ? call->work()->getFuture() : future);
    return future;
  }

  // On NCCL these order the stream as wait() does. Gloo's do nothing.
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  bool isSuccess() const override { return inner_->isSuccess(); }
  std::exception_ptr exception() const override { return inner_->exception(); }
  int sourceRank() const override { return inner_->sourceRank(); }
  Tensors result() override { return inner_->result(); }
  void abort() override { inner_->abort(); }
  FuturePointer getFutureResult() override { return inner_->getFutureResult(); }
  float getDuration() const override { return inner_->getDuration(); }
  std::uint64_t getSequencenumber() const override { return inner_->getSequencenumber(); }

 private:
  WorkPointer inner_;
  std::vector<std::shared_ptr<OpenCall>> calls_;
};

}  // namespace

OpenCall::OpenCall(Call call, WorkPointer work, c10d::Backend* gloo)
    : call_(std::move(call)), work_(std::move(work)), gloo_(gloo) {
  const std::scoped_lock lock(Unawaited::Get().mutex);
  Unawaited::Get().calls.emplace(call_.number, call_);
}

OpenCall::~OpenCall() {
  if (!MarkAwaited()) return;
  ReportNeverAwaited(call_);
  EndFlight(call_.number);
  const std::scoped_lock lock(Unawaited::Get().mutex);
  Unawaited::Get().dropped.push_back(work_);
}

bool OpenCall::MarkAwaited() const {
  const std::scoped_lock lock(Unawaited::Get().mutex);
  return Unawaited::Get().calls.erase(call_.number) != 0;
}

bool OpenCall::Wait(c10d::Work& work, std::chrono::milliseconds timeout) {
  // Gloo's transfers keep the timeout with which it connected.
  if (gloo_ != nullptr && IsPointToPoint(call_.kind) && timeout == kNoTimeout)
    timeout = ThisRank().spec().group_timeout;
  try {
    const CallLog::Waiting waiting(ThisRank().calls(), call_.number);
    const BackendAtWork backend;
    const bool done = work.wait(timeout);
    Finish();
    ThisRank().disturber().AtCompletion(call_.number);
    return done;
  } catch (const std::exception& error) {
    MarkAwaited();
    EndFlight(call_.number);
    ThisRank().calls().Fail(call_.number, error.what());
    SpreadFailure(gloo_, call_.kind);
    throw;
  }
}

void OpenCall::Finish() {
  EndFlight(call_.number);
  if (!MarkAwaited()) return;
  ThisRank().calls().Complete(call_.number,
                              call_.kind == CallKind::kRecvAnysource ? work_->sourceRank() : -1);
}

void OpenCall::Observe(const FuturePointer& future) {
  if (!MarkAwaited()) return;
  const std::uint64_t number = call_.number;
  if (ThisRank().spec().check) WriteWatch::Get().EndWith(number, future);
  ThisRank().calls().BeginAwait(number);
  const WorkPointer wildcard = call_.kind == CallKind::kRecvAnysource ? work_ : WorkPointer();
  future->addCallback(
      [number, wildcard, gloo = gloo_, kind = call_.kind](c10::ivalue::Future& done) {
        CallLog& log = ThisRank().calls();
        EndFlight(number);
        if (done.hasError()) {
          log.Fail(number, done.tryRetrieveErrorMessage());
          SpreadFailure(gloo, kind);
        } else {
          ThisRank().disturber().AtCompletion(number);
          log.Complete(number, wildcard ? wildcard->sourceRank() : -1);
        }
        log.EndAwait(number);
      },
      /*uses_future=*/false);
}

void OpenCall::ReportUnawaited() {
  const std::scoped_lock lock(Unawaited::Get().mutex);
  for (const auto& [number, call] : std::exchange(Unawaited::Get().calls, {})) {
    ReportNeverAwaited(call);
    Unawaited::Get().dropped.emplace_back();
  }
}

bool OpenCall::AnyUnfinished() {
  const std::scoped_lock lock(Unawaited::Get().mutex);
  return !Unawaited::Get().dropped.empty() || !ThisRank().calls().Awaited().empty();
}

WorkPointer RecordWork(WorkPointer work, std::vector<std::shared_ptr<OpenCall>> calls) {
  return c10::make_intrusive<RecordedWork>(std::move(work), std::move(calls));
}

}  // namespace ranktest::internal
