// Gives calls on Gloo the order that a CUDA stream gives them on NCCL, and each a future.
//
// Gloo runs two calls at once, so a call that uses the memory of an earlier one is held back here
// until that is done. Giving Gloo one thread would not do, since it copies some inputs as soon as
// it gets the call.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "harness/libraries/torch/request.h"
#include "harness/runner/calls/background_waits.h"
#include "harness/runner/calls/start_order.h"

namespace ranktest::internal {

class ImitatedNccl : public std::enable_shared_from_this<ImitatedNccl> {
 public:
  // `gloo` must outlive every call. `timeout`, unless zero, is for transfers that nobody waits for.
  ImitatedNccl(c10d::Backend& gloo, std::chrono::milliseconds timeout);
  ~ImitatedNccl();

  // Gloo works on `request` in place of the call's own. The call then stays incomplete until
  // somebody needs it, and `deliver` runs first.
  struct Substitute {
    Request request;
    std::function<void()> deliver;
  };

  // Never blocks. If the call can start at once, what Gloo throws is thrown here.
  WorkPointer Issue(Request request, std::optional<Substitute> substitute);

 private:
  class Operation;
  using OperationPointer = c10::intrusive_ptr<Operation>;

  // These three need the mutex.
  void Start(const OperationPointer& operation);
  void Want(const OperationPointer& operation);
  void WantEarlierCollectives(const OperationPointer& operation);

  void Follow(const OperationPointer& operation);
  // Gloo is done with it. Collectives complete in order, so it may have to wait its turn.
  void End(const OperationPointer& operation, std::exception_ptr error);
  void CompleteCollectives();
  void Complete(const OperationPointer& operation, std::exception_ptr error);
  void WaitInBackground(const OperationPointer& operation);
  void WaitHere(const OperationPointer& operation, std::chrono::milliseconds timeout);
  bool WaitForSteps(const OperationPointer& operation, std::chrono::milliseconds timeout);
  void DeliverToSelf();

  c10d::Backend& gloo_;
  std::chrono::milliseconds timeout_;
  std::shared_ptr<BackgroundWaits> background_;
  std::mutex mutex_;
  std::uint64_t issued_ = 0;
  StartOrder order_;
  std::map<std::uint64_t, OperationPointer> unfinished_;
  std::map<std::uint64_t, OperationPointer> collectives_;  // Those of the unfinished.
  std::uint64_t last_wanted_collective_ = 0;
  bool completing_ = false;
  std::deque<OperationPointer> sends_to_self_;
  std::deque<OperationPointer> receives_from_self_;
};

}  // namespace ranktest::internal
