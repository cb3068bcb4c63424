// The base of the harness's backends. It is here because the emulated ProcessGroupNCCL is one.
#pragma once

#include <vector>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/version.h>

#define RANKTEST_TORCH_VERSION (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)
#define RANKTEST_TORCH_2_14 (RANKTEST_TORCH_VERSION >= 214)

namespace ranktest::internal {

using Tensors = std::vector<at::Tensor>;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using FuturePointer = c10::intrusive_ptr<c10::ivalue::Future>;
using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

struct Request;

// A group as the supervisor knows it.
struct Membership {
  int group;
  std::vector<int> members;  // Their ranks in the world.
};

// A backend that hands each communication call to Handle(), and all else to the one that it wraps.
class BackendAdapter : public c10d::Backend {
 public:
  using TensorLists = std::vector<Tensors>;

  explicit BackendAdapter(BackendPointer inner);

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts = {}) override;
  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts = {}) override;
  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& opts = {}) override;
  WorkPointer allreduce_coalesced(Tensors& tensors,
                                  const c10d::AllreduceCoalescedOptions& opts = {}) override;
  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& opts = {}) override;
  WorkPointer allgather(TensorLists& outputs, Tensors& inputs,
                        const c10d::AllgatherOptions& opts = {}) override;
  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input,
                              const c10d::AllgatherOptions& opts = {}) override;
  WorkPointer allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                  const c10d::AllgatherOptions& opts = {}) override;
  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& opts = {}) override;
  WorkPointer gather(TensorLists& outputs, Tensors& inputs,
                     const c10d::GatherOptions& opts = {}) override;
  WorkPointer scatter(Tensors& outputs, TensorLists& inputs,
                      const c10d::ScatterOptions& opts = {}) override;
  WorkPointer reduce_scatter(Tensors& outputs, TensorLists& inputs,
                             const c10d::ReduceScatterOptions& opts = {}) override;
  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& opts = {}) override;
  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& opts = {}) override;
  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input,
                            std::vector<std::int64_t>& output_splits,
                            std::vector<std::int64_t>& input_splits,
                            const c10d::AllToAllOptions& opts = {}) override;
  WorkPointer alltoall(Tensors& outputs, Tensors& inputs,
                       const c10d::AllToAllOptions& opts = {}) override;
  WorkPointer send(Tensors& tensors, int destination, int tag) override;
  WorkPointer recv(Tensors& tensors, int source, int tag) override;
  WorkPointer recvAnysource(Tensors& tensors, int tag) override;
  WorkPointer barrier(const c10d::BarrierOptions& opts = {}) override;
  void monitoredBarrier(const c10d::BarrierOptions& opts, bool wait_all_ranks) override;

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so.
  const std::string getBackendName() const override { return inner_->getBackendName(); }
  c10::intrusive_ptr<Options> getBackendOptions() override { return inner_->getBackendOptions(); }
  bool supportsSplitting() const override { return inner_->supportsSplitting(); }
  void setTimeout(std::chrono::milliseconds timeout) override { inner_->setTimeout(timeout); }
  void setSequenceNumberForGroup() override { inner_->setSequenceNumberForGroup(); }
  std::uint64_t getSequenceNumberForGroup() override { return inner_->getSequenceNumberForGroup(); }
  void registerOnCompletionHook(
      std::function<void(std::shared_ptr<c10d::WorkInfo>)>&& hook) override {
    inner_->registerOnCompletionHook(std::move(hook));
  }
  void waitForPendingWorks() override { inner_->waitForPendingWorks(); }
  void enableCollectivesTiming() override { inner_->enableCollectivesTiming(); }
  void eagerConnectSingleDevice(at::Device device) override {
    inner_->eagerConnectSingleDevice(device);
  }
  c10d::ErrorType getError() override { return inner_->getError(); }
  std::shared_ptr<c10::Allocator> getMemAllocator() override { return inner_->getMemAllocator(); }
  void abort() override { inner_->abort(); }
  void shutdown() override { inner_->shutdown(); }
  void setGroupUid(const std::string& uid) override {
    Backend::setGroupUid(uid);
    inner_->setGroupUid(uid);
  }

#if RANKTEST_TORCH_2_14
  WorkPointer gather_single(at::Tensor& output, at::Tensor& input,
                            const c10d::GatherOptions& opts = {}) override;
  void addEphemeralTimeout(const std::chrono::milliseconds& timeout) override {
    inner_->addEphemeralTimeout(timeout);
  }
  void setBoundDeviceId(std::optional<at::Device> device) override {
    Backend::setBoundDeviceId(device);
    // Told of no device, NCCL's backend would forget or guess the one that it has.
    if (device || !inner_->getBoundDeviceId()) inner_->setBoundDeviceId(device);
  }
#endif

  // It may wait for the other members.
  virtual Membership membership() = 0;

 protected:
  virtual WorkPointer Handle(Request request) = 0;
  c10d::Backend& inner() const { return *inner_; }

 private:
  friend WorkPointer Forward(c10d::Backend& backend, Request request);

  BackendPointer inner_;
};

}  // namespace ranktest::internal
