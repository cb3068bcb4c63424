// The Work of one call on an emulated GPU, or of one batch. wait() makes the current stream wait
// for it, and its future is complete at once.
#pragma once

#include <map>
#include <vector>

#include "harness/emulator/collectives/member.h"
#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

class QueuedWork : public c10d::Work {
 public:
  // With `wait_blocks`, wait() makes the host wait too.
  explicit QueuedWork(bool wait_blocks) : wait_blocks_(wait_blocks) {}
  ~QueuedWork() override;

  void Add(const Request& request, QueuedCall call, c10::Device device);
  // Those that have been added and not queued.
  const std::vector<QueuedCall>& calls() const { return calls_; }
  // `stream` is the group's. With asyncOp = false, the calls go on the current one instead.
  void Queue(const gpu::Stream& stream, std::uint64_t sequence_number);
  // What the backend then returns.
  WorkPointer Answer();

  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override;
  void blockCurrentStream() override;
  bool isCompleted() override;
  bool isSuccess() const override;
  std::exception_ptr exception() const override;
  Tensors result() override { return results_; }
  FuturePointer getFuture() override;
  FuturePointer getFutureResult() override;
  std::uint64_t getSequencenumber() const override { return sequence_number_; }

 private:
  void Wait(std::chrono::milliseconds timeout, bool blocks);
  void AwaitFailure();

  const bool wait_blocks_;
  bool is_async_ = true;
  std::uint64_t sequence_number_ = 0;
  std::vector<QueuedCall> calls_;
  std::map<gpu::Stream, std::uint64_t> marks_;  // Of the streams that were current at the calls.
  Tensors results_;
  bool is_barrier_ = false;
  std::chrono::milliseconds timeout_{};
  std::shared_ptr<Member> member_;
  std::vector<std::uint64_t> numbers_;
  c10::Device device_{c10::kCUDA};
  gpu::Stream stream_;
  std::mutex held_mutex_;
  std::vector<c10::Storage> held_;
  gpu::Event end_;
  FuturePointer future_;
};

}  // namespace ranktest::internal
