// Bugs of devices and streams, each beside its mended twin. See one with
//
//   gpu_gallery --gtest_filter=Bug.NoRecordStream
//
// The words in angle brackets mark the lines that reports must name.
#include <thread>

#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <ranktest/torch.h>

namespace {

using at::cuda::CUDAStreamGuard;
using ranktest::Group;

// Defines Bug.name and Mended.name, with one body that asks which it is.
#define BUG_AND_TWIN(name)                      \
  struct name : Bucket {                        \
    void Run(bool mended);                      \
  };                                            \
  DIST_TEST(Bug, name) { name().Run(false); }   \
  DIST_TEST(Mended, name) { name().Run(true); } \
  void name::Run(bool mended)

struct Bucket {
  Bucket() {
    bucket.push_back(at::ones({1024}, at::kCUDA));  // <made>
  }

  // The side stream waits for what the current one has been given so far.
  void Fork() const {
    at::cuda::CUDAEvent event;
    event.record();
    event.block(side);
  }

  std::vector<at::Tensor> bucket;
  at::cuda::CUDAStream side = at::cuda::getStreamFromPool();
};

BUG_AND_TWIN(NoWaitForTheSideStream) {
  if (mended) Fork();
  const CUDAStreamGuard guard(side);
  for (int step = 0; step < 3; ++step) bucket[0].mul_(2);  // <doubled>
}

BUG_AND_TWIN(NoWaitBeforeACollective) {
  Fork();
  std::optional<CUDAStreamGuard> guard(side);
  bucket[0].mul_(2);  // <before>
  if (!mended) guard.reset();
  Group()->allreduce(bucket)->wait();  // <too early>
}

BUG_AND_TWIN(NoWaitAfterACollective) {
  const auto work = Group()->allreduce(bucket);  // <not awaited>
  if (mended) work->wait();
  bucket[0].sum();  // <summed>
}

BUG_AND_TWIN(AWaitOnTheWrongStream) {
  const auto work = Group()->allreduce(bucket);  // <awaited elsewhere>
  {
    const CUDAStreamGuard guard(mended ? at::cuda::getCurrentCUDAStream() : side);
    work->wait();
  }
  bucket[0].div_(2);  // <halved>
}

BUG_AND_TWIN(AnEventRecordedTooEarly) {
  Fork();
  bucket[0].add_(1);  // <after the event>
  if (mended) Fork();
  const CUDAStreamGuard guard(side);
  bucket[0].max();  // <largest>
}

BUG_AND_TWIN(NoRecordStream) {
  Fork();
  {
    const CUDAStreamGuard guard(side);
    bucket[0].min();  // <still read>
    if (mended) bucket[0].record_stream(side);
  }
  bucket.clear();
  at::zeros({1024}, at::kCUDA);  // <reused>
}

BUG_AND_TWIN(TheHostReadsAnUnfinishedCopy) {
  const at::Tensor copy = bucket[0].to(at::kCPU, /*non_blocking=*/true);  // <copied>
  if (mended) at::cuda::getCurrentCUDAStream().synchronize();
  copy[0].item<float>();  // <looked at>
}

BUG_AND_TWIN(TheHostRefillsABufferInFlight) {
  const at::Tensor staging = at::ones({1024}).pin_memory();
  bucket[0].copy_(staging, /*non_blocking=*/true);  // <uploaded>
  if (mended) at::cuda::getCurrentCUDAStream().synchronize();
  staging.data_ptr<float>()[7] = 2;  // <refilled>
}

BUG_AND_TWIN(AnotherThreadsStream) {
  if (mended) Fork();
  std::thread([this] {
    const CUDAStreamGuard guard(side);
    bucket[0].neg_();  // <negated>
  }).join();
}

BUG_AND_TWIN(TheHostFollowsAPointer) {
  const at::Tensor tensor = mended ? bucket[0].cpu() : bucket[0];
  EXPECT_EQ(tensor.const_data_ptr<float>()[2] + 1, 2);  // <followed>
}

BUG_AND_TWIN(AllRanksUseGpuZero) {
  if (!mended) bucket[0] = bucket[0].to(at::Device("cuda:0"));
  Group()->allreduce(bucket)->wait();
}

BUG_AND_TWIN(OperandsOnTwoDevices) {
  bucket[0].mul_(at::ones({1024}, mended ? at::kCUDA : at::kCPU));
}

BUG_AND_TWIN(ReadBeforeItIsWritten) {
  const at::Tensor sum = mended ? at::zeros_like(bucket[0]) : at::empty_like(bucket[0]);
  EXPECT_EQ(sum.add_(bucket[0]).max().item<float>(), 1);
}

BUG_AND_TWIN(ARankSkipsACollective) {
  if (mended || ranktest::Rank() == 0) Group()->allreduce(bucket)->wait();
}

}  // namespace
