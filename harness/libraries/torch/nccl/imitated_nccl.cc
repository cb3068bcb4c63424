#include "harness/libraries/torch/nccl/imitated_nccl.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/joined_work.h"
#include "harness/libraries/torch/nccl/gloo_plan.h"
#include "harness/libraries/torch/tensor_watch.h"

namespace ranktest::internal {
namespace {

// The ops of a plan leave no mark on autograd or on version counters, as NCCL's kernels leave none.
struct Unobserved {
  BackendAtWork backend;
  at::AutoDispatchBelowADInplaceOrView below_autograd;
};

}  // namespace

class ImitatedNccl::Operation : public c10d::Work {
 public:
  Operation(std::shared_ptr<ImitatedNccl> imitation, Request call, int rank)
      : Work(rank, OpTypeOf(call.kind)),
        request(std::move(call)),
        imitation_(std::move(imitation)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    // A callback of the future may wait for the very Work that runs it.
    if (finisher_ == std::this_thread::get_id()) {
      future_->waitAndThrow();
      return true;
    }
    imitation_->WaitHere(Self(), timeout);
    std::unique_lock lock(mutex_);
    const auto over = [this] { return completed_ || aborted; };
    timeout == kNoTimeout ? cv_.wait(lock, over)
                          : static_cast<void>(cv_.wait_for(lock, timeout, over));
    if (aborted.exchange(false) && !completed_) return false;
    lock.unlock();
    // For its errors.
    return Work::wait(std::chrono::milliseconds(1));
  }
  bool isCompleted() override {
    imitation_->WaitInBackground(Self());
    return Work::isCompleted();
  }
  FuturePointer getFuture() override {
    imitation_->WaitInBackground(Self());
    const std::scoped_lock lock(future_mutex_);
    future_taken_ = true;
    return future_;
  }
  Tensors result() override { return future_->value().toTensorVector(); }
  int sourceRank() const override {
    return request.kind == CallKind::kRecvAnysource ? steps.at(0)->sourceRank()
                                                    : static_cast<int>(request.peer);
  }
  // As on Gloo, it ends one wait() for a transfer, which stays posted.
  void abort() override {
    TORCH_CHECK(IsTransfer(), "Gloo cannot abort ", CallName(request.kind), ".");
    {
      const std::scoped_lock lock(mutex_);
      aborted = true;
    }
    cv_.notify_all();
    const std::scoped_lock lock(imitation_->mutex_);
    InterruptSteps();
  }

  void InterruptSteps() const {
    for (const WorkPointer& step : steps) {
      if (IsTransfer()) step->abort();
    }
  }

  // The test's callbacks may wait for further calls, so they get a thread of their own.
  void Finish(const std::exception_ptr& error, const Tensors& value) {
    const auto announce = [self = Self(), error, value] {
      // On NCCL a callback would have run before any later call was issued.
      const BackendAtWork backend;
      self->finisher_ = std::this_thread::get_id();
      error ? self->future_->setError(error) : self->future_->markCompleted(c10::IValue(value));
      self->finish(error);
    };
    const std::scoped_lock lock(future_mutex_);
    future_taken_ ? std::thread(announce).detach() : announce();
  }

  bool IsTransfer() const { return IsPointToPoint(request.kind); }
  bool IsTransferToSelf() const {
    return IsTransfer() && request.peer == rank_ && request.inputs.size() == 1;
  }

  Request request;
  std::atomic<bool> aborted{false};
  // These change under the stream's mutex.
  std::uint64_t number = 0;
  std::optional<Substitute> substitute;
  std::optional<std::exception_ptr> ending;  // Of a collective that waits for its turn.
  Plan plan;
  std::vector<WorkPointer> steps;
  std::vector<FuturePointer> step_futures;  // Empty where Gloo completes a step only in wait().
  bool started = false;
  bool wanted = false;   // Somebody needs it to complete without waiting for it.
  bool claimed = false;  // A thread or a callback will complete it.

 private:
  static c10d::OpType OpTypeOf(CallKind kind) {
    using c10d::OpType;
    static const auto& types = *new std::map<CallKind, OpType>{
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

  std::shared_ptr<ImitatedNccl> imitation_;
  FuturePointer future_ = NewFuture();
  std::mutex future_mutex_;
  bool future_taken_ = false;
  std::atomic<std::thread::id> finisher_;
};

ImitatedNccl::ImitatedNccl(c10d::Backend& gloo, std::chrono::milliseconds timeout)
    : gloo_(gloo),
      timeout_(timeout),
      // A send and a receive with every peer need not take turns.
      background_(std::make_shared<BackgroundWaits>(8 + 2 * gloo.getSize())) {}
ImitatedNccl::~ImitatedNccl() = default;

WorkPointer ImitatedNccl::Issue(Request request, std::optional<Substitute> substitute) {
  StartOrder::Entry entry{FootprintOf(request, gloo_.getRank()), {}, {}};
  auto operation =
      c10::make_intrusive<Operation>(shared_from_this(), std::move(request), gloo_.getRank());
  operation->substitute = std::move(substitute);
  if (operation->IsTransfer()) entry.peer = operation->request.peer;
  if (operation->IsTransferToSelf() || (operation->IsTransfer() && operation->request.batch != 0))
    entry.set = operation->request.batch;

  std::unique_lock lock(mutex_);
  operation->number = ++issued_;
  for (const std::uint64_t earlier : order_.Add(operation->number, std::move(entry)))
    Want(unfinished_.at(earlier));
  // Any other that could start has been started.
  const bool now = order_.TakeReady().has_value();
  try {
    if (now) Start(operation);
  } catch (...) {
    order_.Finish(operation->number);
    throw;
  }
  unfinished_[operation->number] = operation;
  if (!operation->IsTransfer()) collectives_[operation->number] = operation;
  lock.unlock();
  now ? Follow(operation) : CompleteCollectives();
  return operation;
}

void ImitatedNccl::Start(const OperationPointer& operation) {
  operation->started = true;
  const Request& request = operation->request;
  if (operation->IsTransferToSelf()) {
    operation->claimed = true;
    (request.kind == CallKind::kSend ? sends_to_self_ : receives_from_self_).push_back(operation);
    return;
  }
  const Unobserved unobserved;
  operation->plan = PlanOnGloo(operation->substitute ? operation->substitute->request : request,
                               gloo_.getRank(), gloo_.getSize());
  for (const Request& step : operation->plan.steps)
    operation->steps.push_back(Forward(gloo_, step));
  const auto has_future = [](const Request& step) {
    return !IsPointToPoint(step.kind) && !IsReduceScatter(step.kind);
  };
  if (std::ranges::all_of(operation->plan.steps, has_future)) {
    for (const WorkPointer& step : operation->steps)
      operation->step_futures.push_back(step->getFuture());
    operation->claimed = true;
  }
  if (operation->wanted) Want(operation);
}

// Apart from Start, since a callback may run at once and needs the mutex.
void ImitatedNccl::Follow(const OperationPointer& operation) {
  if (operation->IsTransferToSelf()) {
    DeliverToSelf();
  } else if (!operation->step_futures.empty()) {
    WhenAll(operation->step_futures,
            [self = shared_from_this(), operation](std::exception_ptr error) {
              self->End(operation, std::move(error));
            });
  }
}

void ImitatedNccl::End(const OperationPointer& operation, std::exception_ptr error) {
  if (operation->IsTransfer()) {
    Complete(operation, std::move(error));
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    operation->ending = std::move(error);
  }
  CompleteCollectives();
}

void ImitatedNccl::CompleteCollectives() {
  std::unique_lock lock(mutex_);
  if (std::exchange(completing_, true)) return;
  while (!collectives_.empty()) {
    const OperationPointer first = collectives_.begin()->second;
    const std::optional<std::exception_ptr> ending = first->ending;
    if (!ending || (first->substitute && first->number > last_wanted_collective_)) break;
    collectives_.erase(collectives_.begin());
    lock.unlock();
    Complete(first, *ending);
    lock.lock();
  }
  completing_ = false;
}

void ImitatedNccl::Complete(const OperationPointer& operation, std::exception_ptr error) {
  const Request& request = operation->request;
  Tensors value = IsInPlace(request.kind) ? request.inputs : request.outputs;
  try {
    const Unobserved unobserved;
    if (!error && operation->plan.finish) operation->plan.finish();
    if (!error && operation->substitute) operation->substitute->deliver();
  } catch (...) {
    error = std::current_exception();
  }

  std::vector<std::pair<OperationPointer, std::exception_ptr>> started;
  std::unique_lock lock(mutex_);
  operation->plan = {};
  operation->substitute.reset();
  unfinished_.erase(operation->number);
  order_.Finish(operation->number);
  while (const auto ready = order_.TakeReady()) {
    auto& [next, refusal] = started.emplace_back(unfinished_.at(*ready), nullptr);
    try {
      Start(next);
    } catch (...) {
      next->claimed = true;
      refusal = std::current_exception();
    }
  }
  lock.unlock();
  operation->Finish(error, value);
  // A long chain of calls that fail at once would otherwise overflow the stack.
  thread_local std::deque<std::function<void()>>* to_do = nullptr;
  std::deque<std::function<void()>> own;
  const bool outermost = to_do == nullptr;
  if (outermost) to_do = &own;
  for (const auto& next : started) {
    to_do->emplace_back([self = shared_from_this(), next] {
      next.second ? self->End(next.first, next.second) : self->Follow(next.first);
    });
  }
  if (!outermost) return;
  for (; !own.empty(); own.pop_front()) own.front()();
  to_do = nullptr;
}

void ImitatedNccl::WantEarlierCollectives(const OperationPointer& operation) {
  if (operation->IsTransfer() || operation->number <= last_wanted_collective_) return;
  auto earlier =
      collectives_.upper_bound(std::exchange(last_wanted_collective_, operation->number));
  for (; earlier != collectives_.end() && earlier->first < operation->number; ++earlier)
    Want(earlier->second);
}

// A second wait() on a transfer of Gloo's would hang, so whoever claims it does that.
void ImitatedNccl::Want(const OperationPointer& operation) {
  WantEarlierCollectives(operation);
  operation->wanted = true;
  if (!operation->started || std::exchange(operation->claimed, true)) return;
  const Request& request = operation->request;
  const auto deadline = std::chrono::steady_clock::now() + timeout_;
  const auto wait = [self = shared_from_this(), operation, deadline] {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    const bool timed = operation->IsTransfer() && self->timeout_ != kNoTimeout;
    return self->WaitForSteps(operation,
                              timed ? std::max(left, std::chrono::milliseconds(1)) : kNoTimeout);
  };
  background_->Add({request.kind, request.peer, request.tag}, operation->number,
                   {wait, [operation] { operation->InterruptSteps(); }});
}

void ImitatedNccl::WaitInBackground(const OperationPointer& operation) {
  {
    const std::scoped_lock lock(mutex_);
    Want(operation);
  }
  CompleteCollectives();
}

// It returns at once if another thread, or a callback, is to complete the call.
void ImitatedNccl::WaitHere(const OperationPointer& operation, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  WantEarlierCollectives(operation);
  operation->wanted = operation->wanted || !operation->started;
  const bool is_mine = operation->started && !std::exchange(operation->claimed, true);
  lock.unlock();
  CompleteCollectives();
  if (!is_mine) return;
  while (!operation->aborted) {
    if (WaitForSteps(operation, timeout)) return;
  }
  lock.lock();
  operation->claimed = false;
  if (operation->wanted) Want(operation);
}

// False if the wait was interrupted.
bool ImitatedNccl::WaitForSteps(const OperationPointer& operation,
                                std::chrono::milliseconds timeout) {
  std::exception_ptr error;
  try {
    const Unobserved unobserved;
    for (const WorkPointer& step : operation->steps) {
      if (!step->wait(timeout)) return false;
    }
  } catch (...) {
    error = std::current_exception();
  }
  End(operation, error);
  return true;
}

// Gloo has no connection from a rank to itself.
void ImitatedNccl::DeliverToSelf() {
  std::unique_lock lock(mutex_);
  if (sends_to_self_.empty() || receives_from_self_.empty()) return;
  const OperationPointer send = sends_to_self_.front();
  const OperationPointer recv = receives_from_self_.front();
  sends_to_self_.pop_front();
  receives_from_self_.pop_front();
  recv->plan.finish = [from = send->request.inputs[0], to = recv->request.inputs[0]] {
    to.copy_(from.reshape(to.sizes()));
  };
  lock.unlock();
  Complete(recv, nullptr);
  Complete(send, nullptr);
}

}  // namespace ranktest::internal
