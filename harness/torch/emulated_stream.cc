#include "harness/torch/emulated_stream.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "harness/torch/backend_adapter.h"
#include "harness/torch/joined_work.h"
#include "harness/torch/nccl_emulation.h"
#include "harness/torch/write_watch.h"

namespace ranktest::internal {
namespace {

// The ops of a plan leave no mark on autograd or on version counters, as NCCL's kernels leave none.
struct Unobserved {
  BackendAtWork backend;
  at::AutoDispatchBelowADInplaceOrView below_autograd;
};

}  // namespace

class EmulatedStream::Operation : public c10d::Work {
 public:
  Operation(std::shared_ptr<EmulatedStream> stream, Request call, int rank)
      : Work(rank, OpTypeOf(call.kind)),
        request(std::move(call)),
        footprint(request, rank),
        stream_(std::move(stream)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    // A callback of the future may wait for the very Work that runs it.
    if (finisher_ == std::this_thread::get_id()) {
      future_->waitAndThrow();
      return true;
    }
    stream_->WaitForSteps(Self(), timeout);
    return Work::wait(timeout);
  }
  bool isCompleted() override {
    stream_->WaitInBackground(Self());
    return Work::isCompleted();
  }
  FuturePointer getFuture() override {
    future_taken_ = true;
    stream_->WaitInBackground(Self());
    return future_;
  }
  Tensors result() override { return future_->value().toTensorVector(); }
  int sourceRank() const override {
    return request.kind == CallKind::kRecvAnysource ? steps.at(0)->sourceRank()
                                                    : static_cast<int>(request.peer);
  }
  void abort() override {
    for (const WorkPointer& step : steps) step->abort();
  }

  // The test's callbacks may wait for further calls, so they must not take up Gloo's two threads.
  void Finish(const std::exception_ptr& error, const Tensors& value) {
    const auto announce = [self = Self(), error, value] {
      // On NCCL a callback would have run before any later call was issued.
      const BackendAtWork backend;
      self->finisher_ = std::this_thread::get_id();
      error ? self->future_->setError(error) : self->future_->markCompleted(c10::IValue(value));
      self->finish(error);
    };
    if (future_taken_ && IsBackendThread()) {
      std::thread(announce).detach();
    } else {
      announce();
    }
  }

  bool IsTransfer() const { return IsPointToPoint(request.kind); }
  bool IsTransferToSelf() const {
    return IsTransfer() && request.peer == rank_ && request.inputs.size() == 1;
  }

  Request request;
  Footprint footprint;
  // These change under the stream's mutex.
  Plan plan;
  std::vector<WorkPointer> steps;
  std::vector<FuturePointer> step_futures;  // Empty where Gloo completes a step only in wait().
  bool started = false;
  bool wanted = false;   // Somebody needs it to complete without waiting for it.
  bool claimed = false;  // A thread or a callback will complete it.

 private:
  static c10d::OpType OpTypeOf(CallKind kind) {
    using c10d::OpType;
    static const std::map<CallKind, OpType> types{
        {CallKind::kAllreduce, OpType::ALLREDUCE},
        {CallKind::kAllreduceCoalesced, OpType::ALLREDUCE_COALESCED},
        {CallKind::kBroadcast, OpType::BROADCAST},
        {CallKind::kReduce, OpType::REDUCE},
        {CallKind::kAllgather, OpType::ALLGATHER},
        {CallKind::kAllgatherSingle, OpType::_ALLGATHER_BASE},
        {CallKind::kGather, OpType::GATHER},
        {CallKind::kScatter, OpType::SCATTER},
        {CallKind::kReduceScatter, OpType::REDUCE_SCATTER},
        {CallKind::kReduceScatterSingle, OpType::_REDUCE_SCATTER_BASE},
        {CallKind::kAlltoall, OpType::ALLTOALL},
        {CallKind::kAlltoallSingle, OpType::ALLTOALL_BASE},
        {CallKind::kSend, OpType::SEND},
        {CallKind::kRecv, OpType::RECV},
        {CallKind::kRecvAnysource, OpType::RECVANYSOURCE},
        {CallKind::kBarrier, OpType::BARRIER}};
    const auto type = types.find(kind);
    return type == types.end() ? OpType::UNKNOWN : type->second;
  }

  OperationPointer Self() { return OperationPointer::reclaim_copy(this); }

  std::shared_ptr<EmulatedStream> stream_;
  FuturePointer future_ = NewFuture();
  std::atomic<bool> future_taken_{false};
  std::atomic<std::thread::id> finisher_;
};

EmulatedStream::EmulatedStream(c10d::Backend& gloo, std::chrono::milliseconds timeout)
    : gloo_(gloo), timeout_(timeout) {}
EmulatedStream::~EmulatedStream() = default;

WorkPointer EmulatedStream::Issue(Request request) {
  // Gloo would find this out only when the call starts, which may be later on one rank than
  // another.
  const bool has_peer = request.kind == CallKind::kBroadcast || request.kind == CallKind::kReduce ||
                        request.peer != -1;
  TORCH_CHECK_VALUE(!has_peer || (request.peer >= 0 && request.peer < gloo_.getSize()),
                    CallName(request.kind), ": invalid root or peer rank ", request.peer,
                    " in a group of ", gloo_.getSize());
  auto operation =
      c10::make_intrusive<Operation>(shared_from_this(), std::move(request), gloo_.getRank());
  std::unique_lock lock(mutex_);
  const bool now = MayStart(*operation);
  if (now) Start(*operation);
  unfinished_.push_back(operation);
  lock.unlock();
  now ? Follow(operation) : Advance();
  return operation;
}

// Gloo pairs collectives by the order in which they start, and transfers likewise.
bool EmulatedStream::MayStart(const Operation& operation) {
  bool may = true;
  for (const OperationPointer& earlier : unfinished_) {
    if (earlier.get() == &operation) break;
    const bool conflict = earlier->footprint.Writes(operation.footprint) ||
                          operation.footprint.Writes(earlier->footprint);
    // The transfers of a batch run at once, and may need each other.
    const bool together = earlier->IsTransfer() && operation.IsTransfer() &&
                          (operation.IsTransferToSelf() || operation.request.batch != 0) &&
                          earlier->request.batch == operation.request.batch;
    if (conflict && !together) {
      earlier->wanted = true;
      may = false;
    }
    const bool same_queue =
        operation.IsTransfer()
            ? earlier->IsTransfer() && earlier->request.peer == operation.request.peer
            : !earlier->IsTransfer();
    if (same_queue && !earlier->started) return false;
  }
  return may;
}

void EmulatedStream::Start(Operation& operation) {
  operation.started = true;
  if (operation.IsTransferToSelf()) return;
  const Unobserved unobserved;
  operation.plan = PlanOnGloo(operation.request, gloo_.getRank(), gloo_.getSize());
  for (const Request& step : operation.plan.steps) operation.steps.push_back(Forward(gloo_, step));
  const auto has_future = [](const Request& step) {
    return !IsPointToPoint(step.kind) && !IsReduceScatter(step.kind);
  };
  if (!std::ranges::all_of(operation.plan.steps, has_future)) return;
  for (const WorkPointer& step : operation.steps)
    operation.step_futures.push_back(step->getFuture());
  operation.claimed = true;
}

// Apart from Start, since a callback may run at once and needs the mutex.
void EmulatedStream::Follow(const OperationPointer& operation) {
  if (operation->IsTransferToSelf()) {
    DeliverToSelf();
  } else if (!operation->step_futures.empty()) {
    WhenAll(operation->step_futures,
            [self = shared_from_this(), operation](std::exception_ptr error) {
              self->Complete(operation, std::move(error));
            });
  }
}

void EmulatedStream::Complete(const OperationPointer& operation, std::exception_ptr error) {
  const Request& request = operation->request;
  Tensors value = IsInPlace(request.kind) ? request.inputs : request.outputs;
  try {
    const Unobserved unobserved;
    if (!error && operation->plan.finish) operation->plan.finish();
  } catch (...) {
    error = std::current_exception();
  }
  {
    const std::scoped_lock lock(mutex_);
    unfinished_.erase(std::ranges::find(unfinished_, operation));
    operation->plan = {};
  }
  Advance();
  operation->Finish(error, value);
}

void EmulatedStream::Advance() {
  std::vector<std::pair<OperationPointer, std::exception_ptr>> started;
  std::unique_lock lock(mutex_);
  for (const OperationPointer& operation : unfinished_) {
    if (operation->started || !MayStart(*operation)) continue;
    started.emplace_back(operation, nullptr);
    try {
      Start(*operation);
    } catch (...) {
      operation->claimed = true;
      started.back().second = std::current_exception();
    }
  }
  std::vector<OperationPointer> wanted;
  std::ranges::copy_if(unfinished_, std::back_inserter(wanted), [](const OperationPointer& o) {
    return o->wanted && o->started && !o->claimed;
  });
  lock.unlock();
  for (const OperationPointer& operation : wanted) WaitInBackground(operation);
  for (const auto& [operation, error] : started)
    error ? Complete(operation, error) : Follow(operation);
}

bool EmulatedStream::Claim(Operation& operation) {
  const std::scoped_lock lock(mutex_);
  operation.wanted = operation.wanted || !operation.started;
  return operation.started && !operation.IsTransferToSelf() &&
         !std::exchange(operation.claimed, true);
}

void EmulatedStream::WaitInBackground(const OperationPointer& operation) {
  if (!Claim(*operation)) return;
  std::thread([self = shared_from_this(), operation] {
    self->WaitAsClaimant(operation, operation->IsTransfer() ? self->timeout_ : kNoTimeout);
  }).detach();
}

void EmulatedStream::WaitForSteps(const OperationPointer& operation,
                                  std::chrono::milliseconds timeout) {
  if (Claim(*operation)) WaitAsClaimant(operation, timeout);
}

// A second wait() on a transfer of Gloo's would hang, so exactly one thread does this.
void EmulatedStream::WaitAsClaimant(const OperationPointer& operation,
                                    std::chrono::milliseconds timeout) {
  std::exception_ptr error;
  try {
    const Unobserved unobserved;
    for (const WorkPointer& step : operation->steps) step->wait(timeout);
  } catch (...) {
    error = std::current_exception();
  }
  Complete(operation, error);
}

// Gloo has no connection from a rank to itself.
void EmulatedStream::DeliverToSelf() {
  std::unique_lock lock(mutex_);
  const auto first = [&](CallKind kind) {
    return std::ranges::find_if(unfinished_, [&](const OperationPointer& o) {
      return o->IsTransferToSelf() && o->started && !o->claimed && o->request.kind == kind;
    });
  };
  if (first(CallKind::kSend) == unfinished_.end() || first(CallKind::kRecv) == unfinished_.end())
    return;
  const OperationPointer send = *first(CallKind::kSend);
  const OperationPointer recv = *first(CallKind::kRecv);
  send->claimed = recv->claimed = true;
  recv->plan.finish = [from = send->request.inputs[0], to = recv->request.inputs[0]] {
    to.copy_(from.reshape(to.sizes()));
  };
  lock.unlock();
  Complete(recv, nullptr);
  Complete(send, nullptr);
}

}  // namespace ranktest::internal
