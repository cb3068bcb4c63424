#include "harness/libraries/torch/device/queued_backend.h"

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/c10d/torch_runtime.h"
#include "harness/libraries/torch/device/queued_work.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/device/transfers.h"
#include "harness/libraries/torch/gradient_watch.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/meeting.h"

namespace ranktest::internal {
namespace {

// It takes the settings that change nothing here.
class NcclSettings : public c10d::Backend {
 public:
  using Backend::Backend;

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so.
  const std::string getBackendName() const override { return "nccl"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  bool supportsSplitting() const override { return true; }
  void setSequenceNumberForGroup() override {}
  void enableCollectivesTiming() override {}

 private:
  c10::intrusive_ptr<Options> options_ = c10::make_intrusive<Options>("nccl");
};

// The batches of a case that have calls and have not been ended.
struct OpenBatches {
  std::mutex mutex;
  std::map<const QueuedWork*, Call> first_calls;
  std::once_flag checked_at_end;

  void Add(const QueuedWork& batch) {
    std::call_once(checked_at_end, AtEndOfGpuCase, When::kBeforeTheWait, [this] {
      const std::scoped_lock lock(mutex);
      for (const auto& [open, call] : std::exchange(first_calls, {})) {
        ReportGpuMisuse({std::string(CallName(call.kind)), call.site,
                         "is in a batch that was never ended, so it never ran",
                         "Call endCoalescing() once for each startCoalescing()."},
                        call.failures_before);
      }
    });
    const std::scoped_lock lock(mutex);
    first_calls.try_emplace(&batch, batch.calls().front().call);
  }
  void Remove(const QueuedWork* batch) {
    const std::scoped_lock lock(mutex);
    first_calls.erase(batch);
  }
};

class QueuedBackend : public BackendAdapter {
 public:
  // Without an `introduction`, the membership has all ranks.
  QueuedBackend(Membership membership, int member, std::optional<c10::Device> device,
                std::unique_ptr<Meeting> introduction = {}, Origin origin = {})
      : BackendAdapter(
            c10::make_intrusive<NcclSettings>(member, static_cast<int>(membership.members.size()))),
        member_(std::make_shared<Member>(membership.group, std::move(membership.members), member,
                                         Member::Errors::kAreThrown)),
        lanes_(std::make_shared<Lanes>(member_, std::move(origin))),
        introduction_(std::move(introduction)),
        device_(device) {}

  const std::shared_ptr<Lanes>& lanes() const { return lanes_; }
  // For members that have just met, and have their device.
  void CountAsConnected() {
    is_eager_ = true;
    lanes_->Of(Resolve(device_.value_or(c10::kCUDA)).index()).is_connected = true;
  }

  Membership membership() override {
    AwaitIntroduction();
    return {member_->group(), member_->ranks()};
  }

  bool supportsCoalescing() const override { return true; }
  void setTimeout(std::chrono::milliseconds timeout) override { timeout_ = timeout; }
  std::uint64_t getSequenceNumberForGroup() override { return collectives_; }

  void abort() override {
    has_ended_ = true;
    member_->Abort("The communicator was aborted");
  }

  void shutdown() override {
    waitForPendingWorks();
    has_ended_ = true;
  }

  c10d::ErrorType getError() override {
    return member_->Error().empty() ? c10d::ErrorType::SUCCESS : c10d::ErrorType::COMM_ERROR;
  }

  void waitForPendingWorks() override {
    for (const gpu::Event& last : member_->LastCalls())
      TheGpus().HostWaits(last, "the group's wait for its calls");
  }

  void eagerConnectSingleDevice(at::Device device) override {
    device = Resolve(device);
    Lane& lane = lanes_->Of(device.index());
    if (const std::scoped_lock in_order(lane.mutex); !lane.is_connected) {
      Meeting meeting(CallKind::kEagerConnect, lanes_->PrepareToConnect(lane));
      const std::string error = lanes_->Connect(lane, meeting.Wait(timeout_));
      TORCH_CHECK_WITH(DistBackendError, error.empty(), error);
    }
    const std::scoped_lock lock(mutex_);
    device_ = device;
    is_eager_ = true;
  }

  BackendPointer split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                       const std::vector<int>& ranks,
                       const c10::intrusive_ptr<Options>& /*options*/) override {
    Membership part = MeetToSplit(membership(), ranks, Transport::kGloo);
    if (part.group == kNoGroup) return {};
    ThisRank().turns().AfterWait();
    const std::scoped_lock lock(mutex_);
    auto backend = c10::make_intrusive<QueuedBackend>(
        std::move(part), static_cast<int>(std::ranges::find(ranks, getRank()) - ranks.begin()),
        device_ ? device_ : getBoundDeviceId());
    backend->CountAsConnected();
    return backend;
  }

  void startCoalescing() override {
    const std::scoped_lock lock(mutex_);
    if (batch_) return;
    batch_ = c10::make_intrusive<QueuedWork>(wait_blocks_);
    ++batches_;
  }

  WorkPointer endCoalescing() override {
    std::unique_lock lock(mutex_);
    const c10::intrusive_ptr<QueuedWork> work = std::exchange(batch_, {});
    if (!work || work->calls().empty()) return {};
    const Lane& lane = *batch_lane_;
    lock.unlock();
    OfThisCase<OpenBatches>().Remove(work.get());
    Queue(*work, lane);
    return work->Answer();
  }

 protected:
  WorkPointer Handle(Request request) override {
    const std::optional<c10::Device> device = DeviceOfTensors(request);
    QueuedCall queued{member_, Describe(request, getRank(), getSize())};
    Call& call = queued.call;
    call.site = ThisRank().calls().SiteOfCall();
    queued.op = CallName(call.kind);
    queued.timeout = request.timeout.count() > 0 ? request.timeout : timeout_.load();
    WatchGradients(request, call);
    ThisRank().turns().BeforeCall();

    std::unique_lock lock(mutex_);
    const c10::intrusive_ptr<QueuedWork> batch = batch_;
    call.batch = batch ? batches_ : 0;
    call.of_pair = !batch && !kNccl2 && !is_eager_ && IsPointToPoint(call.kind);
    try {
      AddTransfers(request, queued);
      TORCH_CHECK_WITH(DistBackendError, !has_ended_ || !lanes_->IsInitialized(),
                       "NCCL communicator was aborted on rank ", getRank(), ".");
      TORCH_CHECK_WITH(DistBackendError,
                       batch || !IsPointToPoint(call.kind) || call.peer != getRank(),
                       "NCCL error: invalid usage. A rank can send to itself only between "
                       "startCoalescing() and endCoalescing().");
    } catch (const std::exception& error) {
      member_->Announce(call, BytesOf(request));
      Member::Refuse(call, error.what());
      throw;
    }
    const c10::Device used = device ? *device : DeviceOfBarrier(request.barrier);
    device_ = used;
    Lane& lane = lanes_->Of(used.index(), call.of_pair ? call.peer : kWholeGroup);
    lock.unlock();

    std::unique_lock in_order(lane.mutex);
    Announce(queued, BytesOf(request), lane);
    // In a batch too, it is each call that waits for the current stream:
    // ProcessGroupNCCL::collective().
    if (request.async) TheGpus().StreamWaits(lane.stream, TheGpus().Record(CurrentStream(used)));
    if (!batch) {
      const auto work = c10::make_intrusive<QueuedWork>(wait_blocks_);
      work->Add(request, std::move(queued), used);
      Queue(*work, lane);
      in_order.unlock();
      return work->Answer();
    }
    lock.lock();
    batch->Add(request, std::move(queued), used);
    batch_lane_ = &lane;
    OfThisCase<OpenBatches>().Add(*batch);
    return IsPointToPoint(request.kind) || !request.async ? NoWork(batch) : WorkPointer(batch);
  }

 private:
  static std::optional<c10::Device> DeviceOfTensors(const Request& request) {
    std::optional<c10::Device> device;
    for (const Tensors* side : {&request.inputs, &request.outputs}) {
      for (const at::Tensor& tensor : *side) {
        TORCH_CHECK_VALUE(tensor.is_cuda() && tensor.layout() == at::kStrided,
                          "Tensors must be CUDA and dense");
        TORCH_CHECK_VALUE(tensor.device() == device.value_or(tensor.device()),
                          "Expected all tensors to be on the same device");
        device = tensor.device();
      }
    }
    return device;
  }

  // As in ProcessGroupNCCL::barrier() and guessDeviceId() of libtorch 2.14.
  c10::Device DeviceOfBarrier(const c10d::BarrierOptions& options) const {
    if (!options.device_ids.empty())
      return Resolve({c10::kCUDA, static_cast<c10::DeviceIndex>(options.device_ids.front())});
    const c10::Device guess(
        c10::kCUDA, static_cast<c10::DeviceIndex>(ThisRank().assignment().rank % VisibleGpus()));
    return device_.value_or(getBoundDeviceId().value_or(guess));
  }

  // A lane's first call waits for its partners.
  void Announce(QueuedCall& queued, std::int64_t bytes, Lane& lane) {
    Call& call = queued.call;
    // The rewritten backend has the whole group's communicator before a transfer.
    const bool is_introduced = kNccl2 && IsPointToPoint(call.kind);
    const bool connects = !lane.is_connected && !is_introduced;
    if (connects) call.attendance = lanes_->PrepareToConnect(lane);
    if (connects && getSize() == 1) {
      call.attendance = {};
      lane.is_connected = true;
    }
    member_->Announce(call, bytes);
    if (is_introduced) AwaitIntroduction();
    if (call.attendance.size == 0) return;
    const std::string error = lanes_->Connect(lane, Meeting(call).Wait(queued.timeout));
    if (error.empty()) return;
    Member::Refuse(call, error);
    C10_THROW_ERROR(DistBackendError, error);
  }

  void Queue(QueuedWork& work, const Lane& lane) {
    const Call& last = work.calls().back().call;
    work.Queue(lane.stream, IsPointToPoint(last.kind) ? ++transfers_ : ++collectives_);
  }

  void AwaitIntroduction() {
    if (!introduction_) return;
    for (int member = 0; const Arrival& arrival : introduction_->Wait())
      member_->SetRank(member++, arrival.rank);
  }

  const std::shared_ptr<Member> member_;
  const std::shared_ptr<Lanes> lanes_;
  const std::unique_ptr<Meeting> introduction_;
  const bool wait_blocks_ = c10d::getCvarBool(c10d::TORCH_NCCL_BLOCKING_WAIT, false);
  std::atomic<bool> has_ended_{false};
  std::atomic<std::uint64_t> collectives_{0};
  std::atomic<std::uint64_t> transfers_{0};
  // A rank is not kept for another case while the test holds a backend of this one.
  const std::shared_ptr<Recordings> of_case_ = Groups::recordings().shared_from_this();
  std::atomic<std::chrono::milliseconds> timeout_{ThisRank().spec().group_timeout};

  std::mutex mutex_;
  std::optional<c10::Device> device_;  // Of the last call.
  bool is_eager_ =
      false;  // Transfers then use the whole group's lane: ProcessGroupNCCL::pointToPoint().
  c10::intrusive_ptr<QueuedWork> batch_;
  const Lane* batch_lane_ = nullptr;
  int batches_ = 0;
};

}  // namespace

BackendPointer MakeQueuedBackend(Membership membership, int member, c10::Device device) {
  auto backend = c10::make_intrusive<QueuedBackend>(std::move(membership), member, device);
  if (kNccl2) backend->CountAsConnected();
  return backend;
}

BackendPointer MakeQueuedBackend(const std::string& key, int member, int size, Origin origin) {
  auto introduction =
      std::make_unique<Meeting>(CallKind::kProcessGroupNccl, Attendance{key, size, member, {}});
  std::vector<int> ranks(static_cast<std::size_t>(size), -1);
  ranks[static_cast<std::size_t>(member)] = ThisRank().assignment().rank;
  return c10::make_intrusive<QueuedBackend>(
      Membership{ThisRank().calls().JoinAsMember(key, ranks, member), ranks}, member, std::nullopt,
      std::move(introduction), std::move(origin));
}

const std::shared_ptr<Lanes>& LanesOf(c10d::Backend& backend) {
  return dynamic_cast<QueuedBackend&>(backend).lanes();
}

}  // namespace ranktest::internal
