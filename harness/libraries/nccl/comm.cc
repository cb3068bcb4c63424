#include "harness/libraries/nccl/comm.h"

#include <algorithm>
#include <numeric>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/nccl/errors.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

struct LiveComms {
  std::mutex mutex;
  std::map<ncclComm_t, std::shared_ptr<Comm>> by_handle;
  std::once_flag checked_at_end;
};

// What a member tells the others at their meeting.
enum Number : std::uint8_t { kGpuNumber, kColorNumber, kOrderNumber };

}  // namespace

Comm::Comm(Init init)
    : init_(std::move(init)),
      meeting_(init_.kind, {init_.key,
                            init_.size,
                            init_.member,
                            {GpuIdentity(init_.gpu), init_.color, init_.order}}) {}

ncclComm_t Comm::Publish() {
  static std::atomic<std::uintptr_t> published{0};
  auto* const handle = reinterpret_cast<ncclComm_t>(gpu::AsPointer(published += 16));
  auto& all = OfThisCase<LiveComms>();
  std::call_once(all.checked_at_end, AtEndOfGpuCase, When::kAfterTheWait, [&all] {
    const std::scoped_lock lock(all.mutex);
    for (const auto& [live, comm] : all.by_handle) comm->ReportUnseenFailure();
  });
  const std::scoped_lock lock(all.mutex);
  all.by_handle[handle] = shared_from_this();
  return handle;
}

std::shared_ptr<Comm> Comm::Of(ncclComm_t handle) {
  auto& all = OfThisCase<LiveComms>();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.by_handle.find(handle);
  Require(found != all.by_handle.end(), ncclInvalidArgument,
          "the communicator is null, destroyed, or was never made");
  return found->second;
}

void Comm::Remove(ncclComm_t handle) {
  const std::shared_ptr<Comm> last = Of(handle);
  last->ReportUnseenFailure();
  auto& all = OfThisCase<LiveComms>();
  const std::scoped_lock lock(all.mutex);
  all.by_handle.erase(handle);
}

std::shared_ptr<Member> Comm::member() {
  const std::vector<Arrival>& arrivals = meeting_.Wait();
  const std::scoped_lock lock(mutex_);
  if (!member_ && init_.color != NCCL_SPLIT_NOCOLOR) member_ = TakeSeat(arrivals);
  return member_;
}

std::shared_ptr<Member> Comm::TakeSeat(const std::vector<Arrival>& arrivals) const {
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
  const int group =
      ThisRank().calls().JoinAsMember(init_.key + "/" + std::to_string(init_.color), ranks, index);
  return std::make_shared<Member>(group, std::move(ranks), index, Member::Errors::kAreAskedFor);
}

std::shared_ptr<Member> Comm::MemberIfSeated() {
  const std::scoped_lock lock(mutex_);
  return member_;
}

std::string Comm::NextKey(const std::string& purpose) {
  const std::string own = member()->key();
  const std::scoped_lock lock(mutex_);
  return own + "/" + purpose + "#" + std::to_string(++meetings_[purpose]);
}

void Comm::RequireHealthy() {
  const std::string error = member()->Error();
  if (error.empty()) return;
  member()->MarkErrorsSeen();
  throw NcclError(ncclRemoteError, "an earlier call has failed: " + error);
}

ncclResult_t Comm::AsyncError() {
  if (!meeting_.is_over()) return ncclInProgress;
  return NcclCall("ncclCommGetAsyncError", [this] { RequireHealthy(); });
}

void Comm::Flush(const char* op) {
  const std::shared_ptr<Member> own = MemberIfSeated();
  for (const gpu::Event& last : own ? own->LastCalls() : std::vector<gpu::Event>())
    TheGpus().HostWaits(last, op);
}

void Comm::Abort() {
  if (const std::shared_ptr<Member> own = MemberIfSeated())
    own->Abort("The communicator was aborted");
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
