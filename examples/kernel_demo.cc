// A race between libtorch's op and a kernel of nccl/scale.cu. The first test fails on purpose.

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <ranktest/torch.h>

#include "nccl/scale.h"

DIST_TEST(Gradients, AreScaledOnASideStream, WorldSizes(4)) {
  std::vector<at::Tensor> bucket;
  bucket.push_back(at::ones({1024}, at::kCUDA));
  const c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool());
  LaunchScale(bucket[0].data_ptr<float>(), 1024, 0.25, side.current_stream());
  ranktest::Group()->allreduce(bucket)->wait();
}

DIST_TEST(Gradients, WaitsComeBeforeTheKernel, WorldSizes(4)) {
  std::vector<at::Tensor> bucket{at::ones({1024}, at::kCUDA)};
  at::cuda::CUDAEvent filled;
  filled.record();
  const c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool());
  filled.block(side.current_stream());
  LaunchScale(bucket[0].data_ptr<float>(), 1024, 0.25, side.current_stream());
  ranktest::Group()->allreduce(bucket)->wait();
  EXPECT_EQ(bucket[0].sum().item<float>(), 1024);
}
