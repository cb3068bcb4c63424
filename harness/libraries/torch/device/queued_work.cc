#include "harness/libraries/torch/device/queued_work.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

constexpr std::string_view kWait = "Work::wait";

// Before 2.16, libtorch passes a list of one shape to NCCL as a single tensor.
std::size_t BytesOfFlatCopy(const Request& request) {
  const bool gathers = request.kind == CallKind::kAllgather;
  if (kNccl2 || (!gathers && request.kind != CallKind::kReduceScatter)) return 0;
  const Tensors& list = gathers ? request.outputs : request.inputs;
  const auto is_alike = [&](const at::Tensor& one) { return one.sizes() == list[0].sizes(); };
  return std::ranges::all_of(list, is_alike) ? list.size() * list[0].nbytes() : 0;
}

}  // namespace

// libtorch's watchdog holds the tensors of a call that nobody has waited for until it has ended.
QueuedWork::~QueuedWork() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
  for (const c10::Storage& storage : held_) {
    if (const auto allocation = AllocationOf(storage); allocation && stream_)
      TheGpus().RecordStream(*allocation, stream_);
  }
}

void QueuedWork::Add(const Request& request, QueuedCall call, c10::Device device) {
  device_ = device;
  is_async_ = request.async;
  const gpu::Stream current = CurrentStream(device);
  marks_[current] = current->marks;
  for (const Tensors* side : {&request.inputs, &request.outputs}) {
    for (const at::Tensor& tensor : *side) held_.push_back(tensor.storage());
  }
  if (const std::size_t bytes = BytesOfFlatCopy(request); bytes > 0) {
    const c10::DeviceGuard guard(device);
    held_.emplace_back(c10::Storage::use_byte_size_t(), bytes, GpuAllocator());
  }
  const Tensors& results = IsInPlace(request.kind) ? request.inputs : request.outputs;
  results_.insert(results_.end(), results.begin(), results.end());
  is_barrier_ = is_barrier_ || request.kind == CallKind::kBarrier;
  timeout_ = call.timeout;
  member_ = call.member;
  numbers_.push_back(call.call.number);
  calls_.push_back(std::move(call));
}

void QueuedWork::Queue(const gpu::Stream& stream, std::uint64_t sequence_number) {
  sequence_number_ = sequence_number;
  stream_ = is_async_ ? stream : CurrentStream(device_);
  // ProcessGroupNCCL::pointToPoint() records the stream, and collective() only holds the tensors.
  for (const QueuedCall& call : calls_) {
    for (const gpu::Operand& operand : call.operands) {
      if (IsPointToPoint(call.call.kind)) TheGpus().RecordStream(*operand.allocation, stream_);
    }
  }
  constexpr const char* kAdviceOnBatches =
      "Each call of a batch waits only for the work before it, and endCoalescing() for none. Move "
      "the "
      "other use before that call, or after the wait() for the batch.";
  const bool has_gone_on = std::ranges::any_of(std::exchange(marks_, {}), [](const auto& entry) {
    return entry.first->marks != entry.second;
  });
  end_ = EnqueueCalls(
      stream_, std::exchange(calls_, {}),
      has_gone_on ? std::make_shared<std::atomic<const char*>>(kAdviceOnBatches) : nullptr);
  // The future records an event on the current stream, for whoever waits for it.
  const c10::StreamGuard guard(AsTorchStream(stream_));
  future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{device_});
  future_->markCompleted(c10::IValue(results_));
}

void QueuedWork::blockCurrentStream() {
  if (future_) TheGpus().StreamWaits(CurrentStream(device_), end_);
}

// WorkNCCL::synchronizeStream().
void QueuedWork::synchronize() {
  if (!future_) return;
  blockCurrentStream();
  const std::scoped_lock lock(held_mutex_);
  held_.clear();
}

WorkPointer QueuedWork::Answer() {
  WorkPointer own = WorkPointer::unsafe_reclaim_from_nonowning(this);
  if (is_async_) return own;
  Wait(kNoTimeout, false);
  return NoWork(own);
}

bool QueuedWork::wait(std::chrono::milliseconds timeout) {
  if (future_) Wait(timeout, wait_blocks_ || timeout != kNoTimeout);
  return true;
}

void QueuedWork::Wait(std::chrono::milliseconds timeout, bool blocks) {
  synchronize();
  if (timeout != kNoTimeout && !TheGpus().AwaitEnd(end_, kWait, {timeout})) {
    const std::string reason =
        "Timed out waiting " + std::to_string(timeout.count()) + "ms for the call";
    member_->Abort(reason);
    ThisRank().turns().AfterWait();
    C10_THROW_ERROR(DistBackendError, reason);
  }
  if (TestsRecovery(ThisRank().spec())) AwaitFailure();
  if (const std::exception_ptr error = exception()) std::rethrow_exception(error);
  if (blocks) TheGpus().HostWaits(end_, kWait);
  if (is_barrier_) TheGpus().Synchronize(CurrentStream(device_), kWait);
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

// libtorch's watchdog completes it once it has seen the end.
FuturePointer QueuedWork::getFutureResult() {
  getFuture();
  auto result = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
  const gpu::Stream watchdog =
      TheGpus().CreateStream({device_.index(), gpu::StreamInfo::Kind::kOfGroup, 0, "the watchdog"});
  TheGpus().StreamWaits(watchdog, end_);
  TheGpus().Enqueue(watchdog,
                    {gpu::Command::Kind::kHostFunction,
                     "Work::getFutureResult",
                     CallerSite(),
                     {},
                     [result, member = member_, last = numbers_.back()](const gpu::Event& /*own*/) {
                       result->markCompleted(static_cast<std::uint8_t>(
                           member->Error(last).empty() ? c10d::WorkResult::SUCCESS
                                                       : c10d::WorkResult::COMM_ERROR));
                     }});
  TheGpus().DestroyStream(watchdog);
  return result;
}

}  // namespace ranktest::internal
