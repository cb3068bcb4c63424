#include "harness/libraries/torch/device/queued_work.h"

#include <c10/core/StreamGuard.h>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

constexpr std::string_view kWait = "Work::wait";

}  // namespace

void QueuedWork::Add(const Request& request, QueuedCall call) {
  const Tensors& results = IsInPlace(request.kind) ? request.inputs : request.outputs;
  results_.insert(results_.end(), results.begin(), results.end());
  is_barrier_ = is_barrier_ || request.kind == CallKind::kBarrier;
  timeout_ = call.timeout;
  member_ = call.member;
  numbers_.push_back(call.call.number);
  calls_.push_back(std::move(call));
}

void QueuedWork::Queue(const gpu::Stream& stream) {
  device_ = AsTorchStream(stream).device();
  TheGpus().StreamWaits(stream, TheGpus().Record(CurrentStream(device_)));
  // NCCL's backend keeps the tensors from being reused.
  for (const QueuedCall& call : calls_) {
    for (const gpu::Operand& operand : call.operands)
      TheGpus().RecordStream(*operand.allocation, stream);
  }
  end_ = EnqueueCalls(stream, std::exchange(calls_, {}));
  // The future records an event on the current stream, for whoever waits for it.
  const c10::StreamGuard guard(AsTorchStream(stream));
  future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{device_});
  future_->markCompleted(c10::IValue(results_));
}

void QueuedWork::blockCurrentStream() {
  if (future_) TheGpus().StreamWaits(CurrentStream(device_), end_);
}

bool QueuedWork::wait(std::chrono::milliseconds timeout) {
  if (!future_) return true;
  blockCurrentStream();
  if (timeout != kNoTimeout && !TheGpus().AwaitEnd(end_, kWait, {timeout})) {
    const std::string reason =
        "Timed out waiting " + std::to_string(timeout.count()) + "ms for the call";
    member_->Abort(reason);
    ThisRank().turns().AfterWait();
    C10_THROW_ERROR(DistBackendError, reason);
  }
  if (TestsRecovery(ThisRank().spec())) AwaitFailure();
  if (const std::exception_ptr error = exception()) std::rethrow_exception(error);
  if (timeout != kNoTimeout) TheGpus().HostWaits(end_, kWait);
  if (is_barrier_) TheGpus().Synchronize(CurrentStream(device_), kWait);
  return true;
}

// A test of recovery expects the error here. The host learns nothing if there is none, and goes on
// if the call needs it to. But a short timeout is there to be reached.
void QueuedWork::AwaitFailure() {
  constexpr std::chrono::seconds kShort{10};
  const bool awaits_timeout = timeout_ < kShort && ThisRank().calls().EndsInTime(timeout_);
  if (TheGpus().AwaitEnd(end_, kWait, {.may_give_way = !awaits_timeout}))
    ThisRank().fault_injector().AtCompletion(numbers_.back());
  ThisRank().turns().AfterWait(numbers_.back());
}

bool QueuedWork::isCompleted() try {
  return exception() || TheGpus().Query(end_);
} catch (const c10::DistBackendError&) {
  return true;
}

bool QueuedWork::isSuccess() const {
  TORCH_CHECK_NOT_IMPLEMENTED(kNccl2, "On NCCL, Work::isSuccess() is deprecated and throws.");
  return !exception();
}

std::exception_ptr QueuedWork::exception() const {
  for (const std::uint64_t number : numbers_) {
    const std::string error = member_->Error(number);
    if (error.empty()) continue;
    member_->MarkErrorsSeen();
    return ErrorMaker()(error);
  }
  return nullptr;
}

FuturePointer QueuedWork::getFuture() {
  TORCH_CHECK(future_, "A call of a batch has no future before endCoalescing().");
  return future_;
}

}  // namespace ranktest::internal
