// One call of MPI's that communicates, from its start until the program has completed it. A call
// that blocks is a request that is completed at once.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "harness/libraries/mpi/buffers.h"
#include "harness/libraries/mpi/comm.h"
#include "harness/runner/calls/open_call.h"

namespace ranktest::internal::mpi {

// Its functions throw MpiError.
class Request {
 public:
  // For the current function.
  Request(std::shared_ptr<Comm> comm, CallKind kind);

  Comm& comm() { return *comm_; }
  // It is to be described before Begin().
  Call& call() { return call_; }
  Buffers& buffers() { return buffers_; }

  // `has_ended` is called with the lock of TheProgress(). `deliver` gives the program its result. A
  // request that is never begun, as for MPI_PROC_NULL, has ended.
  void Begin(std::function<bool()> has_ended, std::function<Status()> deliver);
  // Gives the program a handle for it, or without a place for one, waits for it.
  static void WaitOrHold(const std::shared_ptr<Request>& request, std::optional<void*> handle,
                         void* status = nullptr);

  // Until one of them has ended.
  static void AwaitAny(const std::vector<std::shared_ptr<Request>>& requests);
  bool HasEnded();
  // The program has asked in vain.
  void NotePoll();
  // For one that has ended.
  Status Complete();

  void Cancel();
  // The program will never complete it, and may do so.
  void Detach();
  // The same where that is a mistake.
  void Abandon();

 private:
  using Clock = std::chrono::steady_clock;

  bool HasEndedLocked() const;

  std::shared_ptr<Comm> comm_;
  Call call_;
  Buffers buffers_{call_};
  std::optional<OpenCall> open_;
  std::function<bool()> has_ended_;
  std::function<Status()> deliver_;
  bool is_buffered_ = false;
  // Of the polls that have followed each other closely.
  int polls_ = 0;
  Clock::time_point first_poll_;
  Clock::time_point last_poll_;
};

// At MPI_Finalize.
void AbandonAllRequests();

}  // namespace ranktest::internal::mpi
