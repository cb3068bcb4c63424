#include "harness/libraries/torch/c10d/recording_backend.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "harness/libraries/torch/c10d/recorded_work.h"
#include "harness/libraries/torch/gradient_watch.h"
#include "harness/libraries/torch/joined_work.h"
#include "harness/libraries/torch/nccl/imitated_nccl.h"
#include "harness/libraries/torch/nccl/real_gpus.h"
#include "harness/libraries/torch/tensor_watch.h"
#include "harness/runner/rank/context.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

// The tensors whose memory Gloo uses as one run, whatever their strides say.
std::vector<at::Tensor*> TakenAsContiguous(Request& request) {
  std::vector<at::Tensor*> tensors;
  const auto add = [&](Tensors& side) {
    for (at::Tensor& tensor : side) tensors.push_back(&tensor);
  };
  using enum CallKind;
  if (request.kind == kAllreduce || request.kind == kBroadcast || request.kind == kReduce)
    add(request.inputs);
  if (request.kind == kScatter) add(request.inputs);
  // Gloo refuses a strided input to this one, and does not look at its output.
  const bool unchecked_output =
      request.kind == kAlltoallSingle && request.inputs[0].is_contiguous();
  if (request.kind == kScatter || request.kind == kReduceScatter || unchecked_output)
    add(request.outputs);
  return tensors;
}

// Gloo gets a copy instead, so that the misuse is reported and not a crash that it leads to.
void GuardAgainstGaps(Request& request, const Call& call) {
  bool found = false;
  for (at::Tensor* tensor : TakenAsContiguous(request)) {
    if (!RegionOf(*tensor) || tensor->is_non_overlapping_and_dense()) continue;
    *tensor = tensor->detach().contiguous();
    found = true;
  }
  if (found) ThisRank().calls().Report({Misuse::kLayout, call});
}

class RecordingBackend : public BackendAdapter {
 public:
  RecordingBackend(BackendPointer real, Membership membership,
                   std::shared_ptr<Recordings> recordings)
      : BackendAdapter(std::move(real)),
        recordings_(std::move(recordings)),
        membership_(std::move(membership)),
        transport_(TransportOf(inner())) {
    if (GlooImitatesNccl(RulesFor(ThisRank().spec()), transport_))
      imitation_ = std::make_shared<ImitatedNccl>(inner(), ThisRank().spec().group_timeout);
    if (gloo_ == nullptr) return;
    for (const auto& device : gloo_->getOptions()->devices)
      ThisRank().calls().waits().ExemptPollingThread(device.get());
  }

  Membership membership() override { return membership_; }

  void setTimeout(std::chrono::milliseconds timeout) override {
    recordings_->altered = true;
    inner().setTimeout(timeout);
  }

  void abort() override {
    recordings_->altered = true;
    inner().abort();
  }

  void shutdown() override {
    recordings_->altered = true;
    inner().shutdown();
  }

  bool supportsCoalescing() const override { return imitation_ || inner().supportsCoalescing(); }

  void startCoalescing() override {
    const std::scoped_lock lock(mutex_);
    if (!imitation_) inner().startCoalescing();
    if (batch_) return;
    batch_.emplace();
    ++batches_;
  }

  WorkPointer endCoalescing() override {
    const std::scoped_lock lock(mutex_);
    Batch batch = std::exchange(batch_, std::nullopt).value_or(Batch());
    WorkPointer work = imitation_ ? WorkPointer() : inner().endCoalescing();
    if (imitation_ && !batch.works.empty()) work = JoinWorks(std::move(batch.works));
    if (work) work = RecordWork(std::move(work), batch.calls);
    if (batch.last_is_async && work) return work;
    if (work) work->wait();
    for (const IssuedCall& call : batch.calls) call.open->End().Completed();
    return NoWork(std::move(work));
  }

  BackendPointer split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                       const c10::intrusive_ptr<Options>& options) override {
    Membership membership = MeetToSplit(membership_, ranks, transport_);
    BackendPointer real;
    {
      const BackendAtWork backend;
      const Turns::Busy busy(ThisRank().turns());
      // The first collective makes the communicator, and a rank that is left out crashes without.
      if (carrier() == Carrier::kNccl && !kNccl2) inner().barrier()->wait();
      real = inner().split(store, ranks, options);
    }
    ThisRank().turns().AfterWait();
    return real ? recordings_->Record(std::move(real), std::move(membership)) : real;
  }

 private:
  struct Batch {
    std::vector<IssuedCall> calls;
    std::vector<WorkPointer> works;
    bool last_is_async = true;
  };

  WorkPointer Handle(Request request) override {
    CallLog& log = ThisRank().calls();
    Call call = Describe(request, getRank(), getSize());
    call.group = membership_.group;
    call.site = log.SiteOfCall();
    ThisRank().history().Add(call, BytesOf(request));
    WatchGradients(request, call);
    const bool times_out = TimesOut(request);
    TakeTurn(request);
    ThisRank().fault_injector().BeforeCall();
    // Held until the backend has the call, so that it sees calls in the order that is reported.
    std::unique_lock lock(mutex_);
    call.batch = request.batch = batch_ ? batches_ : 0;
    log.Begin(call);
    if (call.kind == CallKind::kMonitoredBarrier) {
      log.Settle(call.number, false);
      lock.unlock();
      return MonitoredBarrier(call, std::move(request), times_out);
    }
    WorkPointer work = Issue(call, std::move(request));
    // In a batch of NCCL's, only the batch's own Work means anything.
    const IssuedCall open{
        std::make_shared<OpenCall>(ThisRank().open_calls(), call,
                                   std::make_shared<WorkPointer>(work), times_out),
        batch_ && !imitation_ ? WorkPointer() : work,
        transport_ != Transport::kNccl ? &inner() : nullptr};
    if (carrier() == Carrier::kNccl) open.open->NeedsNoWait();
    if (!work && !batch_) {
      // NCCL, with asyncOp = false.
      open.open->End().Completed();
      return work;
    }
    if (batch_) return AddToBatch(*batch_, call, open, std::move(work));
    lock.unlock();
    work = RecordWork(std::move(work), {open});
    if (call.async) return work;
    work->wait();
    return NoWork(std::move(work));
  }

  void TakeTurn(Request& request) const {
    Turns& turns = ThisRank().turns();
    if (request.kind != CallKind::kRecvAnysource) {
      turns.BeforeCall();
    } else if (const int source = turns.BeforeWildcard(membership_.group, request.tag);
               source >= 0) {
      request.kind = CallKind::kRecv;
      request.peer = source;
    }
  }

  WorkPointer AddToBatch(Batch& batch, const Call& call, const IssuedCall& open, WorkPointer work) {
    batch.calls.push_back(open);
    batch.works.push_back(work);
    batch.last_is_async = call.async;
    if (!work || !imitation_) return work;
    work = RecordWork(std::move(work), {open});
    return IsPointToPoint(call.kind) || !call.async ? NoWork(std::move(work)) : work;
  }

  WorkPointer Issue(const Call& call, Request request) {
    RankContext& rank = ThisRank();
    std::optional<ImitatedNccl::Substitute> substitute;
    if (rank.spec().check) {
      if (transport_ != Transport::kNccl) GuardAgainstGaps(request, call);
      if (const auto shadow = WatchTensors(call, request, getRank(), carrier());
          shadow && imitation_) {
        substitute = {shadow->request(),
                      [shadow, &calls = rank.open_calls(), number = call.number] {
                        calls.Verify(number);
                        shadow->Deliver();
                      }};
      }
    }
    try {
      // Gloo crashes on some, and finds others out only when the call starts.
      if (transport_ != Transport::kNccl) CheckPeer(request, getSize());
      const BackendAtWork backend;
      WorkPointer work = imitation_ ? imitation_->Issue(std::move(request), std::move(substitute))
                                    : Forward(inner(), std::move(request));
      rank.calls().Settle(call.number, false);
      return work;
    } catch (const std::exception& error) {
      rank.open_calls().bytes().End(call.number);
      rank.calls().Settle(call.number, true);
      rank.calls().Fail(call.number, error.what());
      throw;
    }
  }

  Carrier carrier() const {
    if (const c10d::Backend& real = inner(); typeid(real) == typeid(c10d::ProcessGroupGloo))
      return imitation_ ? Carrier::kImitatedNccl : Carrier::kGloo;
    const bool is_nccl = InstalledGpus() != nullptr && InstalledGpus()->IsNcclBackend(inner());
    return is_nccl ? Carrier::kNccl : Carrier::kUnknown;
  }

  // The one call that does all its waiting within itself.
  WorkPointer MonitoredBarrier(const Call& call, Request request, bool times_out) {
    OpenCall open(ThisRank().open_calls(), call, nullptr, times_out);
    open.Wait(kNoTimeout, [&] { return !Forward(inner(), std::move(request)); });
    open.End().Completed();
    ThisRank().turns().AfterWait(call.number);
    return {};
  }

  // Whether the test may be counting on the backend to end the call with a timeout.
  bool TimesOut(const Request& request) {
    RankContext& rank = ThisRank();
    return rank.spec().group_timeout.count() > 0 || rank.calls().EndsInTime(request.timeout) ||
           (gloo_ != nullptr && rank.calls().EndsInTime(gloo_->getOptions()->timeout));
  }

  // Where NCCL returns null, so does a Gloo that is held to its rules.
  WorkPointer NoWork(WorkPointer work) const {
    return imitation_ ? internal::NoWork(std::move(work)) : work;
  }

  std::shared_ptr<Recordings> recordings_;
  Membership membership_;
  Transport transport_;
  c10d::ProcessGroupGloo* gloo_ = dynamic_cast<c10d::ProcessGroupGloo*>(&inner());
  std::shared_ptr<ImitatedNccl> imitation_;  // Null unless Gloo stands in for NCCL.
  // Recursive, since a call may complete at once and run a callback that makes another.
  std::recursive_mutex mutex_;
  std::optional<Batch> batch_;
  int batches_ = 0;
};

}  // namespace

Transport TransportOf(const c10d::Backend& real) {
  if (real.getBackendName() != "gloo") return Transport::kNccl;
  return ThisRank().platform().device == DeviceKind::kCpu ? Transport::kGloo : Transport::kOwnGloo;
}

Membership MeetMembers(const std::string& name, std::vector<int> members, Transport transport,
                       int site) {
  RankContext& rank = ThisRank();
  Call call;
  call.kind = CallKind::kNewGroup;
  call.members = members;
  call.site = site;
  const bool member = std::ranges::find(members, rank.assignment().rank) != members.end();
  call.group = member ? rank.calls().JoinGroup(name, members, transport) : kNoGroup;
  rank.Serve(call);
  return {call.group, std::move(members)};
}

Membership MeetToSplit(const Membership& parent, const std::vector<int>& ranks,
                       Transport transport) {
  std::vector<int> members;
  for (const int rank : ranks) {
    TORCH_CHECK(rank >= 0 && std::cmp_less(rank, parent.members.size()), "cannot split rank ", rank,
                " off a group of ", parent.members.size());
    members.push_back(parent.members[static_cast<std::size_t>(rank)]);
  }
  CallLog& log = ThisRank().calls();
  return MeetMembers(log.GroupKey(parent.group) + "/split", members, transport, log.CallerSite());
}

BackendPointer Recordings::Record(BackendPointer real, Membership membership) {
  BackendPointer recording = c10::make_intrusive<RecordingBackend>(
      std::move(real), std::move(membership), shared_from_this());
  const std::scoped_lock lock(mutex_);
  return backends_.emplace_back(std::move(recording));
}

std::vector<BackendPointer> Recordings::Backends() {
  const std::scoped_lock lock(mutex_);
  return backends_;
}

void Recordings::Release() {
  // A backend's destructor joins threads, which must not find the mutex taken.
  const std::vector<BackendPointer> last = Backends();
  const std::scoped_lock lock(mutex_);
  backends_.clear();
}

}  // namespace ranktest::internal
