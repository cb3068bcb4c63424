#include "harness/libraries/cuda/communicator.h"

#include <algorithm>

#include "harness/libraries/cuda/errors.h"
#include "harness/runner/rank/context.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

struct Communicators {
  std::mutex mutex;
  std::map<ncclComm_t, std::shared_ptr<Communicator>> live;
  // By key and member: what preceded its latest calls.
  std::map<std::string, std::map<int, VectorClock>> starts;
};

// A call ends only after its partners have begun, so it orders the threads of one rank.
void FollowOtherMembers(const std::string& key, const std::set<int>& together) {
  auto& all = OfThisCase<Communicators>();
  const std::scoped_lock lock(all.mutex);
  for (const auto& [member, start] : all.starts[key]) {
    if (!together.contains(member)) TheGpus().StreamWaits(kHost, start);
  }
}

}  // namespace

Communicator::Communicator(CallKind kind, Attendance attendance, ChooseSeat choose, int gpu,
                           bool blocking)
    : gpu_(gpu),
      blocking_(blocking),
      joining_(kind, std::move(attendance),
               [connected = connected_, choose = std::move(choose)](const auto& arrivals) {
                 const std::optional<Seat> seat = choose(arrivals);
                 if (!seat) return;
                 connected->seat = *seat;
                 connected->member.emplace(seat->key, seat->ranks, seat->member);
               }) {}

ncclComm_t Communicator::Publish() {
  static std::atomic<std::uintptr_t> published{0};
  auto* const handle = reinterpret_cast<ncclComm_t>(AsPointer(published += 16));
  auto& all = OfThisCase<Communicators>();
  const std::scoped_lock lock(all.mutex);
  all.live[handle] = shared_from_this();
  AtEndOfGpuCase([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->ReportUnseenFailure();
  });
  return handle;
}

std::shared_ptr<Communicator> Communicator::Of(ncclComm_t handle) {
  auto& all = OfThisCase<Communicators>();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.live.find(handle);
  Require(found != all.live.end(), ncclInvalidArgument,
          "the communicator is null, destroyed, or was never made");
  return found->second;
}

void Communicator::Remove(ncclComm_t handle) {
  Of(handle)->ReportUnseenFailure();
  auto& all = OfThisCase<Communicators>();
  const std::scoped_lock lock(all.mutex);
  all.live.erase(handle);
}

const Seat& Communicator::seat() {
  AwaitMembers();
  return connected_->seat;
}

std::string Communicator::NextKey(const std::string& purpose) {
  const std::string& own = seat().key;
  const std::scoped_lock lock(mutex_);
  return own + "/" + purpose + "#" + std::to_string(++meetings_[purpose]);
}

VectorClock Communicator::last() {
  const std::scoped_lock lock(mutex_);
  return last_;
}

void Communicator::Issue(const Batch& batch, int nccl_group) {
  const bool joins_threads = std::cmp_greater(
      std::ranges::count(seat().ranks, ThisRank().assignment().rank), batch.together.size());
  if (joins_threads) {
    auto& all = OfThisCase<Communicators>();
    const std::scoped_lock lock(all.mutex);
    all.starts[seat().key][seat().member] = batch.start;
  }
  const auto flight = std::make_shared<Flight>();
  try {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
    flight->issued = connected_->member->Issue(batch.calls, nccl_group);
  } catch (const std::exception& error) {
    // NCCL would have queued them, and failed later.
    flight->issued = {[] { return true; },
                      [error = std::current_exception()] { std::rethrow_exception(error); }};
  }
  {
    const std::scoped_lock lock(mutex_);
    last_ = batch.end;
    while (!flights_.empty() && flights_.front()->settled) flights_.pop_front();
    flights_.push_back(flight);
  }
  const auto self = shared_from_this();
  // On a GPU the kernel of a failed call runs until the program aborts it.
  const auto is_done = [self, flight] {
    return self->TrySettle(*flight) && (!self->failed_ || self->failure_seen_);
  };
  const auto finish = [self, flight, joins_threads, together = batch.together] {
    self->Settle(*flight);
    if (joins_threads) FollowOtherMembers(self->seat().key, together);
  };
  TheGpus().pending().Add(
      {batch.launch, batch.footprint, is_done, finish, joins_threads, joins_threads});
}

void Communicator::Settle(Flight& flight) {
  std::call_once(flight.settling, [&] {
    try {
      flight.issued.wait();
    } catch (const std::exception& error) {
      NoteFailure(WithoutTorchFrames(error.what()));
    }
    flight.settled = true;
  });
}

bool Communicator::TrySettle(Flight& flight) {
  if (!flight.settled && flight.issued.is_done()) Settle(flight);
  return flight.settled;
}

std::list<std::shared_ptr<Communicator::Flight>> Communicator::Flights() {
  const std::scoped_lock lock(mutex_);
  return flights_;
}

void Communicator::NoteFailure(const std::string& message) {
  const std::scoped_lock lock(mutex_);
  if (failure_.empty()) failure_ = message;
  failed_ = true;
}

void Communicator::RequireHealthy() {
  if (!failed_) return;
  failure_seen_ = true;
  const std::scoped_lock lock(mutex_);
  throw NcclError(ncclRemoteError, "an earlier call has failed: " + failure_);
}

ncclResult_t Communicator::AsyncError() {
  if (!joining_.done()) return ncclInProgress;
  return NcclCall("ncclCommGetAsyncError", [this] {
    AwaitMembers();
    for (const auto& flight : Flights()) TrySettle(*flight);
    RequireHealthy();
  });
}

void Communicator::Abort() {
  failure_seen_ = true;
  const auto flights = Flights();
  if (!std::ranges::all_of(flights, [this](const auto& flight) { return TrySettle(*flight); }))
    connected_->member->Abort();  // NOLINT(bugprone-unchecked-optional-access)
  for (const auto& flight : flights) Settle(*flight);
}

void Communicator::ReportUnseenFailure() {
  for (const auto& flight : Flights()) Settle(*flight);
  if (!failed_ || failure_seen_.exchange(true)) return;
  ThisRank().Report(Failed{
      "", 0,
      "A call of NCCL failed, and the program never asked ncclCommGetAsyncError(). On a GPU its "
      "stream would wait for ever: " +
          failure_,
      true});
}

ncclRedOp_t Communicator::AddOp(PreMultiplier multiplier) {
  const std::scoped_lock lock(mutex_);
  ops_.emplace(++handles_, std::move(multiplier));
  return static_cast<ncclRedOp_t>(
      handles_);  // NOLINT(clang-analyzer-optin.core.EnumCastOutOfRange)
}

PreMultiplier Communicator::FindOp(ncclRedOp_t op, bool remove) {
  const std::scoped_lock lock(mutex_);
  const auto found = ops_.find(op);
  Require(found != ops_.end(), ncclInvalidArgument, "the communicator has no such operator");
  return remove ? ops_.extract(found).mapped() : found->second;
}

void* Communicator::Register() {
  const std::scoped_lock lock(mutex_);
  return AsPointer(*registrations_.insert(static_cast<std::uintptr_t>(++handles_)).first);
}

void Communicator::Deregister(void* handle) {
  const std::scoped_lock lock(mutex_);
  Require(handle == nullptr || registrations_.erase(AddressOf(handle)) > 0, ncclInvalidUsage,
          "the communicator has no such registration");
}

}  // namespace ranktest::internal
