// A user's shared library, for the installed ranktest::emulated_gpu.

#include <ATen/ops/ones.h>
#include <c10/cuda/CUDAGuard.h>

// NOLINTNEXTLINE(misc-use-internal-linkage): gpu_library_test.cc calls it.
void WithOnes(cudaStream_t stream, void (*use)(const void*)) {
  const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromExternal(stream, -1));
  const at::Tensor ones = at::ones({1}, at::kCUDA);
  use(ones.data_ptr());
}
