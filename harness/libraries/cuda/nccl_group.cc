#include "harness/libraries/cuda/nccl_group.h"

#include <algorithm>

#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/runner/rank/context.h"
#include "harness/support/base/text.h"
#include "harness/support/os/of_this_thread.h"

namespace ranktest::internal {
namespace {

struct OpenGroup {
  std::atomic<int> depth{0};
  std::atomic<int> site{0};  // Of the outermost ncclGroupStart().
  std::atomic<std::uint64_t> failures_before{0};
  ncclResult_t error = ncclSuccess;
  std::vector<NcclRequest> requests;
  std::vector<std::pair<std::shared_ptr<Communicator>, ncclComm_t*>> inits;
};

OpenGroup& GroupOfThread() {
  auto& group = OfThisThread<std::shared_ptr<OpenGroup>>();
  thread_local std::uint64_t of_case = 0;
  if (std::exchange(of_case, GpuCaseNumber()) == GpuCaseNumber() && group) return *group;
  group = std::make_shared<OpenGroup>();
  if (VisibleGpus() == 0) return *group;
  AtEndOfGpuCase([own = group] {
    if (own->depth == 0) return;
    ReportGpuMisuse(
        {"ncclGroupStart", own->site, "began a group that was never ended, so its calls never ran",
         "Call ncclGroupEnd() on the same thread, once for each ncclGroupStart()."},
        own->failures_before.load());
  });
  return *group;
}

// A request with the memory that it uses.
class BoundCall {
 public:
  explicit BoundCall(const NcclRequest& request) : request_(&request), call_(request.call) {
    call_.input = Bind(request.input, "send buffer", false);
    call_.output = Bind(request.output, "receive buffer", true);
    if (IsGather(call_.kind) && operands_.size() == 2) {
      if (const std::optional<Operand> behind = SpareInput(operands_[0], operands_[1]))
        operands_.push_back(*behind);
    }
    factor_ = Bind(request.factor, "scalar", false);
  }

  const NcclRequest& request() const { return *request_; }
  const std::vector<Operand>& operands() const { return operands_; }

  Launch Run() const {
    const auto describe = [this](std::size_t i) {
      const ByteRegion& region = operands_[i].region;
      return NameOf(call_.type) + "[" +
             std::to_string((region.end() - region.begin()) / SizeOf(call_.type)) + "]";
    };
    return TheGpus().Run(request_->stream, {request_->name, call_.site, operands_, describe});
  }

  // Only once its bytes are ready.
  RawCall Take() {
    if (factor_.bytes > 0) call_.factor.assign(factor_.data, factor_.bytes);
    return std::move(call_);
  }

 private:
  RawBuffer Bind(const ProgramBuffer& buffer, const std::string& role, bool write) {
    if (buffer.count == 0) return {};
    if (buffer.pointer == nullptr) throw NcclError(ncclInvalidArgument, "the " + role + " is null");
    const std::size_t bytes =
        std::min(buffer.count, SIZE_MAX / SizeOf(call_.type)) * SizeOf(call_.type);
    const Located found = LocateFor(request_->comm->gpu(), buffer.pointer, bytes, false);
    if (!found.flaw.empty()) {
      RefuseCall(
          {request_->name, call_.site, "was given, as its " + role + ", " + found.flaw,
           found.overruns
               ? "NCCL counts elements, not bytes, and where a buffer has a part for each member, "
                 "those of one part."
               : "NCCL takes live memory of the communicator's GPU, and pinned or managed memory.",
           found.origin, found.origin_site});
    }
    operands_.push_back(
        {found.allocation, {found.address, static_cast<std::int64_t>(bytes), {}, {}}, write});
    return {found.data(), bytes, found.allocation->owner};
  }

  const NcclRequest* request_;
  RawCall call_;
  RawBuffer factor_;
  std::vector<Operand> operands_;
};

// The calls of one communicator in a group.
struct Part {
  Communicator* comm;
  std::vector<BoundCall> calls;
  Communicator::Batch batch;
};

std::vector<Part> SplitByCommunicator(const std::vector<NcclRequest>& requests) {
  std::vector<Part> parts;
  for (const NcclRequest& request : requests) {
    auto part = std::ranges::find(parts, request.comm.get(), &Part::comm);
    if (part == parts.end()) part = parts.insert(part, {request.comm.get(), {}, {}});
    part->calls.emplace_back(request);
  }
  for (const Part& part : parts) {
    const auto to_self = [&](CallKind kind) {
      return std::ranges::count_if(part.calls, [&](const BoundCall& bound) {
        return bound.request().call.kind == kind &&
               bound.request().call.peer == part.comm->seat().member;
      });
    };
    Require(to_self(CallKind::kSend) == to_self(CallKind::kRecv), ncclInvalidUsage,
            "a member's send to itself and its recv must be in one group");
  }
  return parts;
}

// All streams of a communicator's calls wait for each other, before the calls and after them.
void OrderStarts(std::vector<Part>& parts) {
  std::map<std::string, std::pair<VectorClock, std::set<int>>> by_key;
  for (const Part& part : parts) {
    auto& [start, members] = by_key[part.comm->seat().key];
    members.insert(part.comm->seat().member);
    start.Join(part.comm->last());
    for (const BoundCall& call : part.calls) start.Join(TheGpus().Record(call.request().stream));
  }
  for (Part& part : parts)
    std::tie(part.batch.start, part.batch.together) = by_key.at(part.comm->seat().key);
}

void LaunchTogether(const std::vector<NcclRequest>& requests) {
  EmulatedGpus& gpus = TheGpus();
  ThisRank().turns().BeforeCall();
  std::vector<Part> parts = SplitByCommunicator(requests);
  OrderStarts(parts);
  // No member's calls may be waited for before those of all have been made.
  for (Part& part : parts) {
    std::vector<Operand> operands;
    for (const BoundCall& call : part.calls)
      std::ranges::copy(call.operands(), std::back_inserter(operands));
    part.batch.footprint = FootprintOf(operands);
    gpus.pending().FinishNeeded(part.batch.footprint, part.batch.start);
  }
  static std::atomic<int> launched{0};
  const int number = ++launched;
  for (auto& [comm, calls, batch] : parts) {
    for (BoundCall& call : calls) {
      gpus.StreamWaits(call.request().stream, batch.start);
      batch.launch = call.Run();
      batch.end.Join(gpus.Record(call.request().stream));
      batch.calls.push_back(call.Take());
    }
    for (const BoundCall& call : calls) gpus.StreamWaits(call.request().stream, batch.end);
    comm->Issue(batch, number);
  }
}

// False if a communicator that does not block is still being made.
bool Carry(OpenGroup& group) {
  const auto inits = std::exchange(group.inits, {});
  const std::vector<NcclRequest> requests = std::exchange(group.requests, {});
  const ncclResult_t earlier = std::exchange(group.error, ncclSuccess);
  Require(earlier == ncclSuccess, earlier, "a call of the group has failed");
  std::exception_ptr error;
  for (const auto& [comm, handle] : inits) {
    try {
      if (comm->blocking()) comm->AwaitMembers();
    } catch (const std::exception&) {
      error = std::current_exception();
      *handle = nullptr;
    }
  }
  if (error) std::rethrow_exception(error);
  if (!requests.empty()) LaunchTogether(requests);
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

void Submit(NcclRequest request) {
  OpenGroup& group = GroupOfThread();
  // Its memory is looked at now for the error code, and again when the group ends.
  if (group.depth > 0) static_cast<void>(BoundCall(request));
  group.requests.push_back(std::move(request));
}

void SubmitInit(std::shared_ptr<Communicator> comm, ncclComm_t* handle) {
  GroupOfThread().inits.emplace_back(std::move(comm), handle);
}

void RefuseCall(GpuMisused misused) {
  const std::string why = "it " + misused.did;
  ReportGpuMisuse(std::move(misused));
  throw NcclError(ncclInvalidArgument, why);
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
