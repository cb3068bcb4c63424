#include "harness/libraries/nccl/group_call.h"

#include <algorithm>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/cuda/capture.h"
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
  std::vector<Postponed> postponed;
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
  for (const NcclRequest& request : requests) {
    const QueuedCall& queued = request.queued;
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

constexpr const char* kAdviceOnGroups =
    "An event, a wait or other work was put on that stream between ncclGroupStart() and "
    "ncclGroupEnd(), and "
    "the calls join the stream only at the end. Move it after ncclGroupEnd().";
constexpr const char* kAdviceOnPolling =
    "With blocking = 0, a call may join its stream until ncclCommGetAsyncError() gives "
    "ncclSuccess. Poll that "
    "before you use the stream.";
constexpr const char* kAdviceOnOwnDefault =
    "With blocking = 0, NCCL launches from a thread of its own, for which cudaStreamPerThread is "
    "another "
    "stream. Give it one that you have created.";

// All streams of a bundle wait for each other, before its calls and after them. With a `progress`,
// the calls run beside those streams until that ends: ncclGroupEndInternal() in NCCL's group.cc.
void Launch(const Bundle& bundle, std::vector<NcclRequest>& requests, Progress* progress) {
  gpu::Machine& gpus = TheGpus();
  const gpu::Stream first = requests[*bundle.requests.begin()].stream;
  const auto advice = std::make_shared<std::atomic<const char*>>(nullptr);
  std::map<gpu::Stream, std::uint64_t> streams;  // With their marks.
  std::vector<QueuedCall> calls;
  for (const std::size_t i : bundle.requests) {
    NcclRequest& request = requests[i];
    if (request.marks != request.stream->marks) *advice = kAdviceOnGroups;
    if (progress != nullptr && request.is_on_own_default) {
      *advice = kAdviceOnOwnDefault;
    } else {
      streams.try_emplace(request.stream);
    }
    calls.push_back(std::move(request.queued));
  }
  const gpu::Stream own =
      progress == nullptr
          ? first
          : gpus.CreateStream(
                {first->info().gpu, gpu::StreamInfo::Kind::kNonBlocking, 0, gpus.NameOf(first)});
  for (auto& [stream, marks] : streams) {
    if (stream != own) gpus.StreamWaits(own, gpus.Record(stream));
    marks = stream->marks;
  }
  const bool is_late = progress != nullptr && *advice == nullptr;
  if (is_late) *advice = kAdviceOnPolling;
  const auto join = [streams, is_late, advice, end = EnqueueCalls(own, std::move(calls), advice)] {
    for (const auto& [stream, marks] : streams) TheGpus().StreamWaits(stream, end);
    if (is_late && std::ranges::all_of(streams, [](const auto& entry) {
          return entry.first->marks == entry.second;
        }))
      *advice = nullptr;
  };
  if (progress == nullptr) return join();
  gpus.DestroyStream(own);
  progress->finishers.emplace_back(join);
}

void LaunchTogether(std::vector<NcclRequest>& requests, Progress* progress) {
  static std::atomic<int> launched{0};
  RequireSelfTransfersToPair(requests);
  ThisRank().turns().BeforeCall();
  const int number = ++launched;
  for (NcclRequest& request : requests) {
    Call& call = request.queued.call;
    call.group_call = number;
    call.attendance = request.comm->FirstContact(call);
    request.queued.member->Announce(call, request.bytes);
  }
  for (const NcclRequest& request : requests) {
    const QueuedCall& queued = request.queued;
    if (queued.call.attendance.size > 0 && Meeting(queued.call).Wait(queued.timeout).empty())
      queued.member->FailToConnect();
  }
  for (const Bundle& bundle : BundlesOf(requests)) Launch(bundle, requests, progress);
}

// Each bundle becomes a node, and each launch of that is a group of its own. NCCL connects during
// the capture, so no launch blocks.
void CaptureTogether(const std::vector<NcclRequest>& requests) {
  RequireSelfTransfersToPair(requests);
  for (const Bundle& bundle : BundlesOf(requests)) {
    std::vector<NcclRequest> kept;
    std::vector<gpu::Stream> streams;
    for (const std::size_t i : bundle.requests) {
      streams.push_back(std::exchange(kept.emplace_back(requests[i]).stream, nullptr));
      requests[i].comm->FirstContact(requests[i].queued.call);
    }
    CaptureWork(streams,
                {cudaGraphNodeTypeKernel, [kept](const gpu::Stream& branch) {
                   std::vector<NcclRequest> again = kept;
                   for (NcclRequest& request : again) {
                     const QueuedCall& queued = request.queued;
                     if (request.comm->has_left())
                       RefuseWork(
                           cudaErrorLaunchFailure,
                           {std::string(queued.op), queued.call.site,
                            "is in a graph that was launched after the end of its communicator",
                            "Destroy the graph first."});
                     RequireLiveMemory(queued.op, queued.call.site, queued.operands);
                     request.stream = branch;
                     request.marks = branch->marks;
                     // The program's thread cannot block in it, so it counts for a thread of its
                     // GPU's.
                     request.queued.call.thread = -1 - request.comm->gpu();
                   }
                   LaunchTogether(again, nullptr);
                 }});
  }
}

// Null if all of their communicators block.
std::shared_ptr<Progress> ProgressOf(const char* op, const std::vector<NcclRequest>& requests,
                                     const std::vector<Postponed>& postponed) {
  std::set<std::shared_ptr<Comm>> comms;
  for (const NcclRequest& request : requests) comms.insert(request.comm);
  for (const Postponed& one : postponed) comms.insert(one.comm);
  if (std::ranges::all_of(comms, &Comm::blocking)) return nullptr;
  auto progress = std::make_shared<Progress>();
  progress->op = op;
  progress->site = CallerSite();
  for (const auto& comm : comms) comm->SetProgress(progress);
  return progress;
}

// False if something is in progress.
bool Carry(const char* op, OpenGroup& group) {
  const std::vector<Postponed> postponed = std::exchange(group.postponed, {});
  std::vector<NcclRequest> requests = std::exchange(group.requests, {});
  const ncclResult_t earlier = std::exchange(group.error, ncclSuccess);
  Require(earlier == ncclSuccess, earlier, "a call of the group has failed");
  const std::shared_ptr<Progress> progress = ProgressOf(op, requests, postponed);
  const auto lock = progress ? std::unique_lock(progress->mutex) : std::unique_lock<std::mutex>();
  std::exception_ptr error;
  for (const Postponed& one : postponed) {
    try {
      if (!progress) {
        one.finish();
        continue;
      }
      progress->conditions.push_back(one.is_ready);
      progress->finishers.push_back(one.finish);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
  const auto captured = std::ranges::count_if(requests, IsCaptured, &NcclRequest::stream);
  Require(captured == 0 || captured == std::ssize(requests), ncclInvalidUsage,
          "of the streams of one group, all or none must be in a capture");
  if (captured > 0) {
    CaptureTogether(requests);
  } else if (!requests.empty()) {
    LaunchTogether(requests, progress.get());
  }
  return !progress;
}

ncclResult_t EndGroup(const char* name, OpenGroup& group) {
  bool done = true;
  const ncclResult_t result = NcclCall(name, [&] { done = Carry(name, group); });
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

void Postpone(Postponed postponed) { GroupOfThread().postponed.push_back(std::move(postponed)); }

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
