#include "harness/libraries/torch/device/queued_backend.h"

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
  std::uint64_t getSequenceNumberForGroup() override { return 0; }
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
                std::unique_ptr<Meeting> introduction)
      : BackendAdapter(
            c10::make_intrusive<NcclSettings>(member, static_cast<int>(membership.members.size()))),
        member_(std::make_shared<Member>(membership.group, std::move(membership.members), member,
                                         Member::Errors::kAreThrown)),
        introduction_(std::move(introduction)),
        device_(device),
        is_eager_(kNccl2 && device) {}

  ~QueuedBackend() override {
    for (const auto& [route, lane] : lanes_) TheGpus().DestroyStream(lane.stream);
  }

  Membership membership() override {
    AwaitIntroduction();
    return {member_->group(), member_->ranks()};
  }

  bool supportsCoalescing() const override { return true; }
  void setTimeout(std::chrono::milliseconds timeout) override { timeout_ = timeout; }
  void abort() override { member_->Abort("The communicator was aborted"); }
  void shutdown() override { waitForPendingWorks(); }

  c10d::ErrorType getError() override {
    return member_->Error().empty() ? c10d::ErrorType::SUCCESS : c10d::ErrorType::COMM_ERROR;
  }

  void waitForPendingWorks() override {
    for (const gpu::Event& last : member_->LastCalls())
      TheGpus().HostWaits(last, "the group's wait for its calls");
  }

  void eagerConnectSingleDevice(at::Device device) override {
    const std::scoped_lock lock(mutex_);
    device_ = Resolve(device);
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
        device_, nullptr);
    backend->is_eager_ = true;
    return backend;
  }

  void startCoalescing() override {
    const std::scoped_lock lock(mutex_);
    if (batch_) return;
    batch_ = c10::make_intrusive<QueuedWork>();
    ++batches_;
  }

  WorkPointer endCoalescing() override {
    std::unique_lock lock(mutex_);
    const c10::intrusive_ptr<QueuedWork> work = std::exchange(batch_, {});
    if (!work || work->calls().empty()) return {};
    const Lane& lane = *batch_lane_;
    const bool is_async = work->calls().back().call.async;
    lock.unlock();
    OfThisCase<OpenBatches>().Remove(work.get());
    work->Queue(lane.stream);
    return Answer(work, is_async);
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
    call.of_pair = !batch && !kNccl2 && IsPointToPoint(call.kind);
    try {
      AddTransfers(request, queued);
      TORCH_CHECK_WITH(DistBackendError,
                       batch || !IsPointToPoint(call.kind) || call.peer != getRank(),
                       "NCCL error: invalid usage. A rank can send to itself only between "
                       "startCoalescing() and endCoalescing().");
    } catch (const std::exception& error) {
      member_->Announce(call, BytesOf(request));
      Member::Refuse(call, error.what());
      throw;
    }
    device_ = device ? *device : DeviceOfBarrier(request.barrier);
    Lane& lane = LaneOf(*device_, call.of_pair ? call.peer : kWholeGroup);
    const bool may_block = call.of_pair || !(is_eager_ || (kNccl2 && IsPointToPoint(call.kind)));
    lock.unlock();

    std::unique_lock in_order(lane.mutex);
    const bool connects = !lane.is_connected && (may_block || !IsPointToPoint(call.kind));
    if (connects) call.attendance = AttendanceFor(call, lane);
    member_->Announce(call, BytesOf(request));
    if (connects) Connect(queued, may_block);
    lane.is_connected = lane.is_connected || connects;
    if (!may_block) AwaitIntroduction();
    if (!batch) {
      const auto work = c10::make_intrusive<QueuedWork>();
      work->Add(request, std::move(queued));
      work->Queue(lane.stream);
      in_order.unlock();
      return Answer(work, request.async);
    }
    lock.lock();
    batch->Add(request, std::move(queued));
    batch_lane_ = &lane;
    OfThisCase<OpenBatches>().Add(*batch);
    return IsPointToPoint(request.kind) || !request.async ? NoWork(batch) : WorkPointer(batch);
  }

 private:
  static constexpr int kWholeGroup = -1;

  // What libtorch has a communicator of NCCL's for: all members on one GPU, or outside a batch two.
  struct Lane {
    gpu::Stream stream;
    std::mutex mutex;  // So that calls are queued in the order of their numbers.
    bool is_connected = false;
  };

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

  Lane& LaneOf(c10::Device device, int peer) {
    Lane& lane = lanes_[{device.index(), peer}];
    if (lane.stream) return lane;
    lane.stream = TheGpus().CreateStream(
        {device.index(), gpu::StreamInfo::Kind::kOfGroup, 0, "the group's stream"});
    lane.is_connected = getSize() == 1;
    return lane;
  }

  Attendance AttendanceFor(const Call& call, const Lane& lane) {
    std::string key = member_->key() + "/connect";
    if (call.of_pair)
      key += " " + std::to_string(std::min(getRank(), call.peer)) + ":" +
             std::to_string(std::max(getRank(), call.peer));
    const std::scoped_lock lock(mutex_);
    key += "#" + std::to_string(++connections_[key]);
    const std::vector gpu{GpuIdentity(lane.stream->info().gpu)};
    return call.of_pair ? Attendance{key, 2, getRank() < call.peer ? 0 : 1, gpu}
                        : Attendance{key, getSize(), getRank(), gpu};
  }

  // A first call waits for its partners. Unless it `may_block`, that is only to compare their GPUs.
  void Connect(const QueuedCall& queued, bool may_block) {
    constexpr std::chrono::seconds kPatience{1};
    const Call& call = queued.call;
    const std::vector<Arrival> arrivals =
        Meeting(call).Wait(may_block ? queued.timeout : kPatience);
    if (const std::string duplicate = FindDuplicateGpu(arrivals); !duplicate.empty()) {
      const std::string message = "NCCL error: invalid usage. ncclInvalidUsage: " + duplicate;
      Member::Refuse(call, message);
      C10_THROW_ERROR(DistBackendError, message);
    }
    if (arrivals.empty()) {
      // The call then fails as any other would.
      if (may_block)
        member_->Break(
            "Timed out, or connection closed, before all members had come to their first call");
    } else if (call.of_pair) {
      member_->SetRank(call.peer, arrivals[getRank() < call.peer ? 1 : 0].rank);
    } else {
      Seat(arrivals);
    }
  }

  void AwaitIntroduction() {
    if (introduction_) Seat(introduction_->Wait());
  }

  void Seat(const std::vector<Arrival>& arrivals) {
    for (int member = 0; const Arrival& arrival : arrivals)
      member_->SetRank(member++, arrival.rank);
  }

  static WorkPointer Answer(const WorkPointer& work, bool is_async) {
    if (is_async) return work;
    work->wait(kNoTimeout);
    return NoWork(work);
  }

  const std::shared_ptr<Member> member_;
  const std::unique_ptr<Meeting> introduction_;
  // A rank is not kept for another case while the test holds a backend of this one.
  const std::shared_ptr<Recordings> of_case_ = Groups::recordings().shared_from_this();
  std::atomic<std::chrono::milliseconds> timeout_{ThisRank().spec().group_timeout};

  std::mutex mutex_;
  std::optional<c10::Device> device_;  // Of the last call.
  bool is_eager_;  // The whole group's communicator exists before the first call.
  std::map<std::pair<c10::DeviceIndex, int>, Lane> lanes_;
  std::map<std::string, int> connections_;
  c10::intrusive_ptr<QueuedWork> batch_;
  const Lane* batch_lane_ = nullptr;
  int batches_ = 0;
};

}  // namespace

BackendPointer MakeQueuedBackend(Membership membership, int member, c10::Device device) {
  return c10::make_intrusive<QueuedBackend>(std::move(membership), member, device, nullptr);
}

BackendPointer MakeQueuedBackend(const std::string& key, int member, int size) {
  auto introduction =
      std::make_unique<Meeting>(CallKind::kProcessGroupNccl, Attendance{key, size, member, {}});
  std::vector<int> ranks(static_cast<std::size_t>(size), -1);
  ranks[static_cast<std::size_t>(member)] = ThisRank().assignment().rank;
  return c10::make_intrusive<QueuedBackend>(
      Membership{ThisRank().calls().JoinAsMember(key, ranks, member), ranks}, member, std::nullopt,
      std::move(introduction));
}

}  // namespace ranktest::internal
