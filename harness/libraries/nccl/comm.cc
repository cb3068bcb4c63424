#include "harness/libraries/nccl/comm.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/nccl/errors.h"
#include "harness/runner/rank/context.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

struct LiveComms {
  std::mutex mutex;
  std::map<ncclComm_t, std::shared_ptr<Comm>> by_handle;
  std::map<ncclComm_t, int> destroyed_at;
  std::once_flag checked_at_end;
  std::map<std::string, std::ptrdiff_t> left;  // By key: the members of this rank that have.

  std::vector<std::shared_ptr<Comm>> All() {
    const std::scoped_lock lock(mutex);
    const auto comms = std::views::values(by_handle);
    return {comms.begin(), comms.end()};
  }
};

// What a member tells the others at their meeting.
enum Number : std::uint8_t { kGpuNumber, kColorNumber, kOrderNumber };

}  // namespace

bool WaitsWhereNcclMay() {
  const CaseSpec& spec = ThisRank().spec();
  return spec.nccl_rules == RulesMode::kError && !TestsRecovery(spec);
}

Comm::Comm(Init init) : init_(std::move(init)) {
  meeting_.emplace(
      init_.kind,
      Attendance{
          init_.key, init_.size, init_.member, {GpuIdentity(init_.gpu), init_.color, init_.order}});
}

Comm::Comm(std::shared_ptr<Member> member, int gpu)
    : init_{CallKind::kProcessGroupNccl, member->key(), member->size(), member->index(), gpu, true},
      has_left_(true),
      member_(std::move(member)) {}

ncclComm_t Comm::Publish() {
  static std::atomic<std::uintptr_t> published{0};
  auto* const handle = reinterpret_cast<ncclComm_t>(gpu::AsPointer(published += 16));
  auto& all = OfThisCase<LiveComms>();
  std::call_once(all.checked_at_end, [&all] {
    // The end of a process closes its connections too.
    AtEndOfGpuCase(When::kBeforeTheWait, [&all] {
      for (const auto& comm : all.All()) comm->Leave(false);
    });
    AtEndOfGpuCase(When::kAfterTheWait,
                   [&all] { std::ranges::for_each(all.All(), &Comm::ReportUnseenFailure); });
    AtEndOfGpuCase(When::kWithLeaks, [&all] {
      for (const auto& comm : all.All()) {
        if (!comm->meeting_) continue;
        ReportGpuMisuse(
            {"the communicator", comm->site_, "was never destroyed",
             "Call ncclCommDestroy() before the rank exits, or run without --ranktest_leaks."});
      }
    });
  });
  const std::scoped_lock lock(all.mutex);
  all.by_handle[handle] = shared_from_this();
  return handle;
}

std::shared_ptr<Comm> Comm::Of(ncclComm_t handle) {
  auto& all = OfThisCase<LiveComms>();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.by_handle.find(handle);
  if (all.destroyed_at.contains(handle)) {
    RefuseCall({"the call of NCCL", CallerSite(),
                "was given a communicator that has been destroyed or aborted",
                "NCCL has freed it. Set the handle to null after that.", "That was",
                all.destroyed_at.at(handle)});
  }
  Require(found != all.by_handle.end(), ncclInvalidArgument,
          "the communicator is null, or was never made");
  return found->second;
}

// ncclCommEnsureReady() in NCCL's init.cc.
std::shared_ptr<Comm> Comm::Ready(ncclComm_t handle, const char* communicates) {
  std::shared_ptr<Comm> comm = Of(handle);
  std::unique_lock lock(comm->mutex_);
  const std::shared_ptr<Progress> progress = comm->progress_;
  lock.unlock();
  if (!progress || progress->has_ended) return comm;
  Require(communicates != nullptr, ncclInvalidArgument,
          "the communicator's last operation may still be in progress");
  RefuseCall(
      {communicates, CallerSite(),
       "was given a communicator whose " + std::string(progress->op) + " may still be in progress",
       "With blocking = 0, poll ncclCommGetAsyncError() after each call until it gives "
       "ncclSuccess.",
       "That was called", progress->site});
}

void Comm::Remove(ncclComm_t handle) {
  const std::shared_ptr<Comm> last = Of(handle);
  last->ReportUnseenFailure();
  auto& all = OfThisCase<LiveComms>();
  const std::scoped_lock lock(all.mutex);
  all.by_handle.erase(handle);
  all.destroyed_at[handle] = CallerSite();
}

std::shared_ptr<Member> Comm::member() {
  if (!meeting_) return member_;
  const std::vector<Arrival>& arrivals = meeting_->Wait();
  const std::scoped_lock lock(mutex_);
  if (!member_ && init_.color != NCCL_SPLIT_NOCOLOR) member_ = TakeSeat(arrivals);
  return member_;
}

std::shared_ptr<Member> Comm::TakeSeat(const std::vector<Arrival>& arrivals) {
  if (const std::string duplicate = FindDuplicateGpu(arrivals); !duplicate.empty())
    throw NcclError(ncclInvalidUsage, duplicate);
  const auto of = [&](int member) -> const Arrival& {
    return arrivals.at(static_cast<std::size_t>(member));
  };
  std::vector<int> members(arrivals.size());
  std::iota(members.begin(), members.end(), 0);
  std::erase_if(members,
                [&](int member) { return of(member).numbers.at(kColorNumber) != init_.color; });
  std::ranges::stable_sort(members, {},
                           [&](int member) { return of(member).numbers.at(kOrderNumber); });
  const auto index = static_cast<int>(std::ranges::find(members, init_.member) - members.begin());
  std::vector<int> ranks(members.size());
  std::ranges::transform(members, ranks.begin(), [&](int member) { return of(member).rank; });
  const auto node_of = [&](int member) {
    return of(member).numbers.at(kGpuNumber) / kMaxEmulatedGpus;
  };
  for (const int member : members) {
    if (node_of(member) == node_of(init_.member)) ranks_on_node_.push_back(of(member).rank);
  }
  const int group =
      ThisRank().calls().JoinAsMember(init_.key + "/" + std::to_string(init_.color), ranks, index);
  return std::make_shared<Member>(group, std::move(ranks), index, Member::Errors::kAreAskedFor);
}

std::shared_ptr<Member> Comm::MemberIfSeated() {
  const std::scoped_lock lock(mutex_);
  return member_;
}

void Comm::RequireHealthy() {
  const std::string error = member()->Error();
  if (error.empty()) return;
  member()->MarkErrorsSeen();
  throw NcclError(ncclRemoteError, "an earlier call has failed: " + error);
}

// groupLaunch() in NCCL's group.cc connects on the host before it launches.
Attendance Comm::FirstContact(const Call& call) {
  const char* const at_runtime = std::getenv("NCCL_RUNTIME_CONNECT");
  Attendance attendance{member()->key() + "/connect", size(), index(), {}};
  if (IsPointToPoint(call.kind)) {
    const bool sends = call.kind == CallKind::kSend;
    attendance.key += " " + std::to_string(sends ? index() : call.peer) + ">" +
                      std::to_string(sends ? call.peer : index());
    attendance.size = call.peer == index() ? 1 : 2;
    attendance.member = sends ? 0 : 1;
  } else if (ThisRank().spec().nccl_rules != RulesMode::kError ||
             (at_runtime != nullptr && std::string_view(at_runtime) == "0")) {
    return {};
  }
  const std::scoped_lock lock(mutex_);
  return blocking() && attendance.size > 1 && contacts_.insert(attendance.key).second
             ? attendance
             : Attendance();
}

void Comm::SetProgress(std::shared_ptr<Progress> progress) {
  const std::scoped_lock lock(mutex_);
  progress_ = std::move(progress);
}

// Like a query of a stream, it first says no.
ncclResult_t Comm::AsyncError() {
  std::unique_lock own(mutex_);
  const std::shared_ptr<Progress> progress = progress_;
  own.unlock();
  bool is_in_progress = !has_met();
  const ncclResult_t result = NcclCall("ncclCommGetAsyncError", [&] {
    if (progress && !progress->has_ended) {
      const std::scoped_lock lock(progress->mutex);
      is_in_progress =
          !std::exchange(progress->was_polled, true) ||
          !std::ranges::all_of(progress->conditions, [](const auto& holds) { return holds(); });
      if (is_in_progress) return;
      progress->has_ended = true;
      progress->conditions.clear();
      for (const auto& finish : std::exchange(progress->finishers, {})) finish();
    }
    if (!is_in_progress) RequireHealthy();
  });
  if (is_in_progress) ThisRank().turns().AtPoll();
  return is_in_progress ? ncclInProgress : result;
}

void Comm::Finalize() {
  Require(!is_finalized_.exchange(true), ncclInvalidArgument,
          "the communicator has been finalized already");
  Flush("ncclCommFinalize");
  Leave(false);
}

void Comm::Destroy() {
  Flush("ncclCommDestroy");
  Leave(true);
}

// A process's proxy serves its peers on the node until they have let go: commFree() in NCCL's
// init.cc.
void Comm::Leave(bool waits) {
  const std::shared_ptr<Member> own = MemberIfSeated();
  if (!own || has_left_.exchange(true) || !WaitsWhereNcclMay()) return;
  const int rank = ThisRank().assignment().rank;
  const RankSet distinct(ranks_on_node_.begin(), ranks_on_node_.end());
  auto& all = OfThisCase<LiveComms>();
  std::unique_lock lock(all.mutex);
  if (distinct.size() == 1 || ++all.left[own->key()] < std::ranges::count(ranks_on_node_, rank))
    return;
  lock.unlock();
  Call call;
  call.kind = CallKind::kCommDestroy;
  call.group = ThisRank().calls().JoinGroup(own->key() + "/node",
                                            {distinct.begin(), distinct.end()}, Transport::kNone);
  if (waits) {
    call.site = ThisRank().calls().SiteOfCall();
    ThisRank().Serve(std::move(call));
  } else {
    ThisRank().uplink().Send(GroupLeft{call.group});
  }
}

void Comm::Flush(const char* op) {
  const std::shared_ptr<Member> own = MemberIfSeated();
  for (const gpu::Event& last : own ? own->LastCalls() : std::vector<gpu::Event>())
    TheGpus().HostWaits(last, op);
}

void Comm::Abort() {
  if (const std::shared_ptr<Member> own = MemberIfSeated())
    own->Abort("The communicator was aborted");
  Leave(false);
}

void Comm::ReportUnseenFailure() {
  const std::shared_ptr<Member> own = MemberIfSeated();
  if (!own || own->Error().empty() || own->MarkErrorsSeen()) return;
  ThisRank().Report(Failed{
      "", 0,
      "A call of NCCL failed, and the program never asked ncclCommGetAsyncError(). On a GPU its "
      "stream would wait for ever: " +
          own->Error(),
      true});
}

ncclRedOp_t Comm::AddOp(PreMultiplier multiplier) {
  const std::scoped_lock lock(mutex_);
  ops_.emplace(++handles_, std::move(multiplier));
  return static_cast<ncclRedOp_t>(
      handles_);  // NOLINT(clang-analyzer-optin.core.EnumCastOutOfRange)
}

PreMultiplier Comm::FindOp(ncclRedOp_t op, bool remove) {
  const std::scoped_lock lock(mutex_);
  const auto found = ops_.find(op);
  Require(found != ops_.end(), ncclInvalidArgument, "the communicator has no such operator");
  return remove ? ops_.extract(found).mapped() : found->second;
}

void* Comm::Register() {
  const std::scoped_lock lock(mutex_);
  return gpu::AsPointer(*registrations_.insert(static_cast<std::uintptr_t>(++handles_)).first);
}

void Comm::Deregister(void* handle) {
  const std::scoped_lock lock(mutex_);
  Require(handle == nullptr || registrations_.erase(gpu::AddressOf(handle)) > 0, ncclInvalidUsage,
          "the communicator has no such registration");
}

}  // namespace ranktest::internal
