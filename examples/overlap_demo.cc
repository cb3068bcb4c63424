// A race between two streams, found with no GPU. The first test fails on purpose.

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <ranktest/torch.h>

DIST_TEST(Overlap, ScalesOnASideStream, WorldSizes(4)) {
  const at::Tensor gradients = at::ones({1024}, at::kCUDA);
  std::vector<at::Tensor> bucket{gradients};
  const c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool());
  bucket[0].div_(ranktest::WorldSize());
  ranktest::Group()->allreduce(bucket)->wait();
}

DIST_TEST(Overlap, WaitsForTheDefaultStream, WorldSizes(4)) {
  const at::Tensor gradients = at::ones({1024}, at::kCUDA);
  std::vector<at::Tensor> bucket{gradients};
  at::cuda::CUDAEvent filled;
  filled.record();
  const c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool());
  filled.block(c10::cuda::getCurrentCUDAStream());
  bucket[0].div_(ranktest::WorldSize());
  ranktest::Group()->allreduce(bucket)->wait();
  EXPECT_EQ(bucket[0].sum().item<float>(), 1024);
}
