#include "harness/libraries/torch/c10d/recorded_work.h"

#include <exception>
#include <limits>
#include <utility>

#include <ATen/ops/empty.h>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/tensor_watch.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

// A collective fails on Gloo only for the dead rank's neighbours. The others would wait for those,
// which have gone on. With the connections closed, every survivor gets an error, as from NCCL's
// abort.
void SpreadFailure(c10d::Backend* gloo, CallKind kind) {
  if (gloo != nullptr && !IsPointToPoint(kind) && TestsRecovery(ThisRank().spec()))
    CloseConnections(*gloo);
}

int SourceOf(const WorkPointer& work, CallKind kind) {
  return kind == CallKind::kRecvAnysource ? work->sourceRank() : -1;
}

void NoteCompletion(const IssuedCall& call) {
  call.open->End().Completed(SourceOf(call.work, call.open->call().kind));
}

// Inlined, it would hide from stacks that the test is in Work::wait.
[[gnu::noinline]] bool WaitFor(const IssuedCall& call, c10d::Work& work,
                               std::chrono::milliseconds timeout) try {
  const bool done = call.open->Wait(timeout, [&] {
    // Gloo's transfers keep the timeout with which it connected.
    const bool inherits =
        call.gloo != nullptr && IsPointToPoint(call.open->call().kind) && timeout == kNoTimeout;
    ThisRank().turns().AboutToBlock();
    const BackendAtWork backend;
    return work.wait(inherits ? ThisRank().spec().group_timeout : timeout);
  });
  if (!done) return false;
  NoteCompletion(call);
  ThisRank().fault_injector().AtCompletion(call.open->call().number);
  ThisRank().turns().AfterWait(call.open->call().number);
  return true;
} catch (const std::exception&) {
  SpreadFailure(call.gloo, call.open->call().kind);
  ThisRank().turns().AfterWait(call.open->call().number);
  throw;
}

// A call whose future the test has taken. It does not keep the call from being dropped.
struct Promised {
  std::shared_ptr<OpenCall::Ending> ending;
  std::uint64_t number;
  CallKind kind;
  WorkPointer wildcard;
  c10d::Backend* gloo;
};

// The test's future completes only after the calls' ends have been noted, so whoever it wakes finds
// them so.
void Fulfil(c10::ivalue::Future& done, const std::vector<Promised>& calls,
            const FuturePointer& promised) {
  const bool seen = promised.use_count() > 1 || HasCallbacks(*promised);
  for (const Promised& call : calls) {
    if (done.hasError()) {
      call.ending->Failed(done.tryRetrieveErrorMessage(), seen);
      SpreadFailure(call.gloo, call.kind);
    } else {
      ThisRank().fault_injector().AtCompletion(call.number);
      ThisRank().turns().BeforeCallbacks(call.number);
      call.ending->Completed(SourceOf(call.wildcard, call.kind));
    }
  }
  done.hasError() ? promised->setError(done.exception_ptr())
                  : promised->markCompleted(done.constValue());
}

class RecordedWork : public c10d::Work {
 public:
  RecordedWork(WorkPointer inner, std::vector<IssuedCall> calls)
      : Work(-1, inner->retrieveOpType()), inner_(std::move(inner)), calls_(std::move(calls)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    bool waited_for_inner = false;
    bool done = true;
    // One at a time, so that the supervisor knows which call of a batch holds the rank up.
    for (const IssuedCall& call : calls_) {
      c10d::Work& work = call.work ? *call.work : *inner_;
      waited_for_inner = waited_for_inner || &work == inner_.get();
      try {
        done = WaitFor(call, work, timeout) && done;
      } catch (const std::exception&) {
        // The test has waited for the whole batch.
        for (const IssuedCall* rest = &call + 1; rest != calls_.data() + calls_.size(); ++rest)
          rest->open->Abort();
        throw;
      }
    }
    return done && (waited_for_inner || inner_->wait(timeout));
  }

  bool isCompleted() override {
    const BackendAtWork backend;
    const bool completed = inner_->isCompleted();
    for (const IssuedCall& call : calls_) completed ? NoteCompletion(call) : call.open->Poll();
    completed && !calls_.empty() ? ThisRank().turns().AfterWait(calls_.back().open->call().number)
                                 : ThisRank().turns().AtPoll();
    return completed;
  }

  FuturePointer getFuture() override {
    const FuturePointer future = inner_->getFuture();
    std::vector<Promised> promised;
    promised.reserve(calls_.size());
    for (const IssuedCall& call : calls_) {
      const CallKind kind = call.open->call().kind;
      promised.push_back({call.open->EndInCallback(), call.open->call().number, kind,
                          kind == CallKind::kRecvAnysource ? call.work : WorkPointer(), call.gloo});
    }
    FuturePointer own = future->createInstance(future->elementType());
    future->addCallback([calls = std::move(promised), own](c10::ivalue::Future& done) mutable {
      Fulfil(done, std::exchange(calls, {}), own);
    });
    return own;
  }

  void abort() override {
    inner_->abort();
    for (const IssuedCall& call : calls_) call.open->Abort();
  }

  bool isSuccess() const override {
    const bool success = inner_->isSuccess();
    if (!success) NoteError(inner_->exception());
    NoteQuestion(WorkAsked::Method::kIsSuccess);
    return success;
  }

  std::exception_ptr exception() const override { return NoteError(inner_->exception()); }

  // On NCCL these order the stream as wait() does. Gloo's do nothing.
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  int sourceRank() const override {
    const int source = inner_->sourceRank();
    NoteQuestion(WorkAsked::Method::kSourceRank);
    return source;
  }
  Tensors result() override { return inner_->result(); }
  FuturePointer getFutureResult() override { return inner_->getFutureResult(); }
  float getDuration() const override { return inner_->getDuration(); }
  std::uint64_t getSequencenumber() const override { return inner_->getSequencenumber(); }

 private:
  void NoteQuestion(WorkAsked::Method method) const {
    if (!calls_.empty() && ThisRank().spec().check)
      ThisRank().uplink().SendLater(WorkAsked{method, calls_.front().open->call()});
  }

  std::exception_ptr NoteError(std::exception_ptr error) const {
    try {
      if (error) std::rethrow_exception(error);
    } catch (const std::exception& known) {
      for (const IssuedCall& call : calls_) call.open->End().Failed(known.what());
    }
    return error;
  }

  WorkPointer inner_;
  std::vector<IssuedCall> calls_;
};

}  // namespace

// A receive that times out makes Gloo close all connections of the group.
void CloseConnections(c10d::Backend& gloo) {
  const BackendAtWork backend;
  Tensors nothing{at::empty({1})};
  for (int peer = 0; peer < gloo.getSize(); ++peer) {
    try {
      if (peer != gloo.getRank())
        gloo.recv(nothing, peer, std::numeric_limits<int>::max())
            ->wait(std::chrono::milliseconds(1));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that is the aim.
    }
  }
}

WorkPointer RecordWork(WorkPointer work, std::vector<IssuedCall> calls) {
  return c10::make_intrusive<RecordedWork>(std::move(work), std::move(calls));
}

}  // namespace ranktest::internal
