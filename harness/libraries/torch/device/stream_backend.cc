#include "harness/libraries/torch/device/stream_backend.h"

#include <c10/core/StreamGuard.h>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/c10d/torch_runtime.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/gradient_watch.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

// One call, or one batch of them.
class QueuedWork : public c10d::Work {
 public:
  void Add(const Request& request, const Operands& operands) {
    calls_.push_back({operands, request.kind, request.site});
    const Tensors& results = IsInPlace(request.kind) ? request.inputs : request.outputs;
    results_.insert(results_.end(), results.begin(), results.end());
    blocks_host_ = blocks_host_ || request.kind == CallKind::kBarrier;
  }

  bool empty() const { return calls_.empty(); }

  void Queue(c10::Device device, StreamId stream, const WorkPointer& carrier) {
    EmulatedGpus& gpus = TheGpus();
    device_ = device;
    gpus.StreamWaits(stream, gpus.Record(CurrentStream(device)));
    PendingCalls::Call pending{
        {}, {}, [carrier] { return carrier->isCompleted(); }, [carrier] { carrier->wait(); }};
    for (const QueuedCall& call : std::exchange(calls_, {})) {
      pending.launch = call.operands.Run(stream, CallName(call.kind), call.site);
      // NCCL's backend keeps the tensors from being reused.
      call.operands.RecordStream(stream);
      const Footprint footprint = call.operands.footprint();
      std::ranges::copy(footprint.read, std::back_inserter(pending.footprint.read));
      std::ranges::copy(footprint.written, std::back_inserter(pending.footprint.written));
    }
    gpus.pending().Add(std::move(pending));
    carrier_ = carrier;
    end_ = gpus.Record(stream);
    // The future records an event on the current stream, for whoever waits for it.
    const c10::StreamGuard guard(AsTorchStream(device, stream));
    future_ =
        c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{device});
    future_->markCompleted(c10::IValue(results_));
  }

  bool wait(std::chrono::milliseconds timeout) override {
    if (!future_) return true;
    EmulatedGpus& gpus = TheGpus();
    const StreamId current = CurrentStream(device_);
    gpus.StreamWaits(current, end_);
    if (timeout != kNoTimeout) carrier_->wait(timeout);
    if (blocks_host_) {
      gpus.Synchronize(current);
    } else if (timeout != kNoTimeout || TestsRecovery(ThisRank().spec())) {
      // A test of recovery expects the error here, as under TORCH_NCCL_BLOCKING_WAIT.
      gpus.HostWaits(end_);
    }
    return true;
  }

  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  bool isCompleted() override { return TheGpus().Query(end_); }
  bool isSuccess() const override {
    TORCH_CHECK_NOT_IMPLEMENTED(kNccl2, "On NCCL, Work::isSuccess() is deprecated and throws.");
    return Work::isSuccess();
  }
  Tensors result() override { return results_; }
  FuturePointer getFuture() override {
    TORCH_CHECK(future_, "A call of a batch has no future before endCoalescing().");
    return future_;
  }

 private:
  struct QueuedCall {
    Operands operands;
    CallKind kind;
    int site;
  };

  std::vector<QueuedCall> calls_;  // Until they are queued.
  Tensors results_;
  bool blocks_host_ = false;
  c10::Device device_{c10::kCUDA};
  WorkPointer carrier_;
  VectorClock end_;
  FuturePointer future_;
};

class StreamBackend : public BackendAdapter {
 public:
  using BackendAdapter::BackendAdapter;

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so.
  const std::string getBackendName() const override { return "nccl"; }
  bool supportsCoalescing() const override { return true; }
  bool supportsSplitting() const override { return true; }
  BackendAdapter& Recorder() override { return dynamic_cast<BackendAdapter&>(inner()); }
  c10d::ErrorType getError() override { return c10d::ErrorType::SUCCESS; }
  void waitForPendingWorks() override { TheGpus().HostWaits(AllCalls()); }
  void shutdown() override { waitForPendingWorks(); }

  void abort() override {
    const VectorClock calls = AllCalls();
    if (!TheGpus().pending().AreDone(calls)) AbortCalls(inner());
    for (bool over = false; !over;) {
      try {
        TheGpus().HostWaits(calls);
        over = true;
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): each call throws once.
      }
    }
  }

  BackendPointer split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                       const std::vector<int>& ranks,
                       const c10::intrusive_ptr<Options>& /*options*/) override {
    const Membership membership = MeetToSplit(MembershipOf(inner()), ranks, Transport::kGloo);
    if (membership.group == kNoGroup) return {};
    BackendPointer recording = Groups::Connect(
        membership, static_cast<int>(std::ranges::find(ranks, getRank()) - ranks.begin()));
    ThisRank().turns().AfterWait();
    return MakeStreamBackend(std::move(recording));
  }

  ~StreamBackend() override {
    for (const auto& [key, stream] : streams_) TheGpus().DestroyStream(stream);
  }

  void startCoalescing() override {
    const std::scoped_lock lock(mutex_);
    inner().startCoalescing();
    if (!batch_) batch_ = c10::make_intrusive<QueuedWork>();
  }

  WorkPointer endCoalescing() override {
    const std::scoped_lock lock(mutex_);
    const c10::intrusive_ptr<QueuedWork> work = std::exchange(batch_, {});
    const WorkPointer carrier = inner().endCoalescing();
    if (!work || work->empty() || !carrier) return {};
    work->Queue(device_, StreamFor(kCollectives), carrier);
    return Answer(work, batch_is_async_);
  }

 protected:
  WorkPointer Handle(Request request) override {
    const Operands operands = OperandsOf(request);
    ThisRank().turns().BeforeCall();
    const Tensors& some = request.inputs.empty() ? request.outputs : request.inputs;
    if (!some.empty()) operands.AwaitPending(CurrentStream(some.front().device()));
    request.site = ThisRank().calls().SiteOfCall();
    WatchGradients(request, request.site);
    const std::scoped_lock lock(mutex_);
    UseDeviceOf(request);
    Request on_host = request;
    on_host.async = true;
    on_host.on_emulated_gpu = true;
    for (Tensors* side : {&on_host.inputs, &on_host.outputs}) {
      for (at::Tensor& tensor : *side) tensor = HostView(tensor);
    }
    const WorkPointer carrier = Forward(inner(), std::move(on_host));
    if (!carrier && !batch_) return {};
    const auto work = batch_ ? batch_ : c10::make_intrusive<QueuedWork>();
    work->Add(request, operands);
    const bool is_transfer = IsPointToPoint(request.kind);
    if (batch_) {
      batch_is_async_ = request.async;
      return is_transfer || !request.async ? NoWork(work) : WorkPointer(work);
    }
    work->Queue(device_, StreamFor(is_transfer && !kNccl2 ? request.peer : kCollectives), carrier);
    return Answer(work, request.async);
  }

 private:
  static constexpr std::int64_t kCollectives = -1;

  Operands OperandsOf(const Request& request) const {
    Operands operands;
    for (const Tensors* side : {&request.inputs, &request.outputs}) {
      for (const at::Tensor& tensor : *side) {
        TORCH_CHECK_VALUE(tensor.is_cuda() && tensor.layout() == at::kStrided,
                          "Tensors must be CUDA and dense");
        operands.Add(tensor, side == &request.outputs || WritesInputs(request, getRank()));
      }
    }
    if (IsGather(request.kind)) operands.SpareInputs();
    return operands;
  }

  // A call without tensors runs where the last one did.
  void UseDeviceOf(const Request& request) {
    const Tensors& first = request.inputs.empty() ? request.outputs : request.inputs;
    if (first.empty()) {
      device_ = Resolve(device_);
      return;
    }
    for (const Tensors* side : {&request.inputs, &request.outputs}) {
      for (const at::Tensor& tensor : *side) {
        TORCH_CHECK_VALUE(tensor.device() == first.front().device(),
                          "Expected all tensors to be on the same device");
      }
    }
    device_ = first.front().device();
    if (getSize() > 1 && !claimed_.contains(device_.index())) ClaimGpu();
  }

  void ClaimGpu() {
    static std::atomic<std::uint64_t> tickets{kFirstClaimTicket};
    const std::uint64_t ticket = tickets++;
    RankContext& rank = ThisRank();
    const Membership& membership = MembershipOf(inner());
    const std::string key =
        rank.calls().GroupKey(membership.group) + "/" + std::to_string(++claims_);
    // Ranks stand for members there, so one that holds several cannot take part.
    if (RankSet(membership.members.begin(), membership.members.end()).size() ==
        membership.members.size()) {
      // Under a schedule the answer comes at once.
      const Turns::Busy busy(rank.turns());
      rank.uplink().Send(GpuClaimed{ticket, key, membership.members, GpuIdentity(device_.index())});
      const std::string duplicate = FindDuplicateGpu(rank.calls().AwaitProceed(ticket).arrivals);
      TORCH_CHECK_WITH(DistBackendError, duplicate.empty(),
                       "NCCL error: invalid usage. ncclInvalidUsage: ", duplicate);
    }
    claimed_.insert(device_.index());
  }

  VectorClock AllCalls() {
    VectorClock all;
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, stream] : streams_) all.Join(TheGpus().Record(stream));
    return all;
  }

  // Sends and receives outside a batch have one for each peer.
  StreamId StreamFor(std::int64_t peer) {
    const auto [entry, is_new] = streams_.try_emplace({device_.index(), peer});
    if (is_new)
      entry->second = TheGpus().CreateStream(
          {device_.index(), StreamInfo::Kind::kOfGroup, 0, "the group's stream"});
    return entry->second;
  }

  static WorkPointer Answer(const WorkPointer& work, bool async) {
    if (async) return work;
    work->wait();
    return NoWork(work);
  }

  static WorkPointer NoWork(const WorkPointer& work) {
    return !kNccl2 && ThisRank().spec().nccl_rules == RulesMode::kError ? WorkPointer() : work;
  }

  std::mutex mutex_;
  c10::Device device_{c10::kCUDA};
  std::set<c10::DeviceIndex> claimed_;
  int claims_ = 0;
  std::map<std::pair<c10::DeviceIndex, std::int64_t>, StreamId> streams_;
  c10::intrusive_ptr<QueuedWork> batch_;
  bool batch_is_async_ = true;
};

}  // namespace

BackendPointer MakeStreamBackend(BackendPointer recording) {
  return c10::make_intrusive<StreamBackend>(std::move(recording));
}

}  // namespace ranktest::internal
