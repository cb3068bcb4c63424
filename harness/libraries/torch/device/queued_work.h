// The Work of one call on an emulated GPU, or of one batch. wait() makes the current stream wait
// for it, and its future is complete at once.
#pragma once

#include <vector>

#include "harness/emulator/collectives/member.h"
#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

class QueuedWork : public c10d::Work {
 public:
  void Add(const Request& request, QueuedCall call);
  // Those that have been added and not queued.
  const std::vector<QueuedCall>& calls() const { return calls_; }
  // `stream` is the group's. It first waits for the current one.
  void Queue(const gpu::Stream& stream);

  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override { blockCurrentStream(); }
  void blockCurrentStream() override;
  bool isCompleted() override;
  bool isSuccess() const override;
  std::exception_ptr exception() const override;
  Tensors result() override { return results_; }
  FuturePointer getFuture() override;

 private:
  void AwaitFailure();

  std::vector<QueuedCall> calls_;
  Tensors results_;
  bool is_barrier_ = false;
  std::chrono::milliseconds timeout_{};
  std::shared_ptr<Member> member_;
  std::vector<std::uint64_t> numbers_;
  c10::Device device_{c10::kCUDA};
  gpu::Event end_;
  FuturePointer future_;
};

}  // namespace ranktest::internal
