#include "harness/libraries/mpi/request.h"

#include <algorithm>
#include <list>

#include "harness/libraries/mpi/errors.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal::mpi {

Request::Request(std::shared_ptr<Comm> comm, CallKind kind) : comm_(std::move(comm)) {
  call_.group = comm_->group();
  call_.kind = kind;
  call_.mpi_name = CurrentFunction();
  call_.site = ThisRank().calls().SiteOfCall();
}

void Request::Begin(std::function<bool()> has_ended, std::function<Status()> deliver) {
  RankContext& rank = ThisRank();
  has_ended_ = std::move(has_ended);
  deliver_ = std::move(deliver);
  rank.history().Add(call_, static_cast<std::int64_t>(call_.bytes));
  rank.fault_injector().BeforeCall();
  rank.calls().Begin(call_);
  if (!IsMpiTransfer(call_)) rank.calls().Settle(call_.number, false);
  open_.emplace(rank.open_calls(), call_, nullptr, false);
}

void Request::WaitOrHold(const std::shared_ptr<Request>& request, std::optional<void*> handle,
                         void* status) {
  if (handle) {
    request->buffers_.Hold();
    StoreId(HandleTable<Request>::Get().Add(request), *handle);
  } else {
    AwaitAny({request});
    StoreStatus(request->Complete(), status);
  }
}

bool Request::HasEndedLocked() const {
  return !open_ || is_buffered_ || has_ended_() || TheProgress().lost_rank;
}

bool Request::HasEnded() {
  const std::scoped_lock lock(TheProgress().mutex);
  return HasEndedLocked();
}

void Request::AwaitAny(const std::vector<std::shared_ptr<Request>>& requests) {
  if (std::ranges::any_of(requests, &Request::HasEnded)) return;
  RankContext& rank = ThisRank();
  if (std::optional<OpenCall>& only = requests.front()->open_; only && requests.size() == 1)
    only->Poll();
  std::list<CallLog::Waiting> waits;
  for (const auto& request : requests) waits.emplace_back(rank.calls(), request->call_.number);
  rank.turns().AboutToBlock();
  std::unique_lock lock(TheProgress().mutex);
  TheProgress().changed.wait(
      lock, [&] { return std::ranges::any_of(requests, &Request::HasEndedLocked); });
}

// A program that works between its polls may yet make any call. One that does nothing else relies
// on this one, and no proof of rest will ever let its send be buffered.
void Request::NotePoll() {
  constexpr std::chrono::milliseconds kLongestGap{20};
  constexpr std::chrono::milliseconds kPatience{500};
  constexpr int kManyPolls = 100;
  const Clock::time_point now = Clock::now();
  if (now - std::exchange(last_poll_, now) > kLongestGap) polls_ = 0;
  if (polls_++ == 0) first_poll_ = now;
  if (!open_ || polls_ < kManyPolls || now - first_poll_ < kPatience) return;
  polls_ = 0;
  if (call_.mode == TransferMode::kMayBuffer) {
    is_buffered_ = true;
  } else {
    open_->Poll();
  }
}

Status Request::Complete() {
  ReturnErrors(comm_->returns_errors);
  if (!open_) return {TheAbi().null_process, MPI_ANY_TAG, 0};
  RankContext& rank = ThisRank();
  rank.fault_injector().AtCompletion(call_.number);
  if (call_.mode != TransferMode::kPoll) rank.turns().AfterWait(call_.number);
  std::unique_lock lock(TheProgress().mutex);
  const std::optional<int> lost =
      is_buffered_ || has_ended_() ? std::nullopt : TheProgress().lost_rank;
  lock.unlock();
  open_->End().Completed();
  if (lost)
    throw MpiError(MPI_ERR_OTHER, "has failed, since " + NameRanks({*lost}) + " has died", "",
                   false);
  return deliver_();
}

void Request::Cancel() {
  Require(IsMpiTransfer(call_), MPI_ERR_REQUEST, "was given the request of a collective");
  if (call_.kind == CallKind::kSend) {
    // That it cannot be cancelled any more is always a valid answer.
    is_buffered_ = true;
  } else if (open_) {
    ThisRank().uplink().Send(CallAborted{call_.number});
  }
}

void Request::Detach() {
  if (!open_) return;
  Require(call_.kind == CallKind::kSend, MPI_ERR_REQUEST,
          "was given the request of a receive or of a collective",
          "Nothing could then tell that its buffer is filled. Wait for it, if need be after "
          "MPI_Cancel.");
  open_->End().Completed();
}

void Request::Abandon() {
  if (!open_) return;
  ThisRank().calls().ReportNeverAwaited(call_);
  open_->Abort();
}

void AbandonAllRequests() {
  for (const auto& [id, request] : HandleTable<Request>::Get().TakeAll()) request->Abandon();
}

}  // namespace ranktest::internal::mpi
