#include "harness/libraries/nccl/group_call.h"

#include <algorithm>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/nccl/errors.h"
#include "harness/runner/rank/context.h"
#include "harness/support/os/of_this_thread.h"

namespace ranktest::internal {
namespace {

struct OpenGroup {
  std::atomic<int> depth{0};
  std::atomic<int> site{0};  // Of the outermost ncclGroupStart().
  std::atomic<std::uint64_t> failures_before{0};
  ncclResult_t error = ncclSuccess;
  std::vector<NcclRequest> requests;
  std::vector<std::pair<std::shared_ptr<Comm>, ncclComm_t*>> inits;
};

OpenGroup& GroupOfThread() {
  auto& group = OfThisThread<std::shared_ptr<OpenGroup>>();
  thread_local std::uint64_t of_case = 0;
  if (std::exchange(of_case, GpuCaseNumber()) == GpuCaseNumber() && group) return *group;
  group = std::make_shared<OpenGroup>();
  if (VisibleGpus() == 0) return *group;
  AtEndOfGpuCase(When::kBeforeTheWait, [own = group] {
    if (own->depth == 0) return;
    ReportGpuMisuse(
        {"ncclGroupStart", own->site, "began a group that was never ended, so its calls never ran",
         "Call ncclGroupEnd() on the same thread, once for each ncclGroupStart()."},
        own->failures_before.load());
  });
  return *group;
}

void RequireSelfTransfersToPair(const std::vector<NcclRequest>& requests) {
  std::map<const Member*, int> unpaired;
  for (const auto& [queued, stream, bytes] : requests) {
    if (IsPointToPoint(queued.call.kind) && queued.call.peer == queued.member->index())
      unpaired[queued.member.get()] += queued.call.kind == CallKind::kSend ? 1 : -1;
  }
  Require(std::ranges::all_of(unpaired, [](const auto& entry) { return entry.second == 0; }),
          ncclInvalidUsage, "a member's send to itself and its recv must be in one group");
}

// Calls that share a communicator or a stream, be it through others. They make one command.
struct Bundle {
  std::set<const void*> shared;
  std::set<std::size_t> requests;
};

std::vector<Bundle> BundlesOf(const std::vector<NcclRequest>& requests) {
  std::vector<Bundle> bundles;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const void* const member = requests[i].queued.member.get();
    const void* const stream = requests[i].stream.get();
    const auto is_related = [&](const Bundle& b) {
      return b.shared.contains(member) || b.shared.contains(stream);
    };
    auto own = std::ranges::find_if(bundles, is_related);
    if (own == bundles.end()) own = bundles.emplace(own);
    if (const auto other = std::find_if(own + 1, bundles.end(), is_related);
        other != bundles.end()) {
      own->shared.merge(other->shared);
      own->requests.merge(other->requests);
      bundles.erase(other);
    }
    own->shared.insert({member, stream});
    own->requests.insert(i);
  }
  return bundles;
}

// All streams of a bundle wait for each other, before its calls and after them.
void LaunchTogether(std::vector<NcclRequest> requests) {
  static std::atomic<int> launched{0};
  RequireSelfTransfersToPair(requests);
  ThisRank().turns().BeforeCall();
  const int number = ++launched;
  for (const Bundle& bundle : BundlesOf(requests)) {
    const gpu::Stream first = requests[*bundle.requests.begin()].stream;
    std::set<gpu::Stream> others;
    std::vector<QueuedCall> calls;
    for (const std::size_t i : bundle.requests) {
      QueuedCall& queued = calls.emplace_back(std::move(requests[i].queued));
      queued.call.group_call = number;
      queued.member->Announce(queued.call, requests[i].bytes);
      if (requests[i].stream != first) others.insert(requests[i].stream);
    }
    for (const gpu::Stream& other : others) TheGpus().StreamWaits(first, TheGpus().Record(other));
    const gpu::Event end = EnqueueCalls(first, std::move(calls));
    for (const gpu::Stream& other : others) TheGpus().StreamWaits(other, end);
  }
}

// False if a communicator that does not block is still being made.
bool Carry(OpenGroup& group) {
  const auto inits = std::exchange(group.inits, {});
  std::vector<NcclRequest> requests = std::exchange(group.requests, {});
  const ncclResult_t earlier = std::exchange(group.error, ncclSuccess);
  Require(earlier == ncclSuccess, earlier, "a call of the group has failed");
  std::exception_ptr error;
  for (const auto& [comm, handle] : inits) {
    try {
      if (comm->blocking()) comm->member();
    } catch (const std::exception&) {
      error = std::current_exception();
      *handle = nullptr;
    }
  }
  if (error) std::rethrow_exception(error);
  if (!requests.empty()) LaunchTogether(std::move(requests));
  return std::ranges::all_of(inits, [](const auto& init) { return init.first->blocking(); });
}

ncclResult_t EndGroup(const char* name, OpenGroup& group) {
  bool done = true;
  const ncclResult_t result = NcclCall(name, [&] { done = Carry(group); });
  return done ? result : ncclInProgress;
}

}  // namespace

ncclResult_t GroupedCall(const char* name, const std::function<void()>& body) {
  OpenGroup& group = GroupOfThread();
  const ncclResult_t result = NcclCall(name, body);
  if (group.depth == 0) return result == ncclSuccess ? EndGroup(name, group) : result;
  if (result != ncclSuccess) group.error = result;
  return result;
}

void Submit(NcclRequest request) { GroupOfThread().requests.push_back(std::move(request)); }

void SubmitInit(std::shared_ptr<Comm> comm, ncclComm_t* handle) {
  GroupOfThread().inits.emplace_back(std::move(comm), handle);
}

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

ncclResult_t ncclGroupStart() {
  return NcclCall(__func__, [] {
    OpenGroup& group = GroupOfThread();
    if (group.depth++ > 0) return;
    group.site = CallerSite();
    group.failures_before = ThisRank().failures();
  });
}

ncclResult_t ncclGroupEnd() {
  OpenGroup& group = GroupOfThread();
  if (group.depth == 0)
    return NcclCall(__func__, [] {
      throw NcclError(ncclInvalidUsage, "no group has been started on this thread");
    });
  return --group.depth > 0 ? ncclSuccess : EndGroup(__func__, group);
}
