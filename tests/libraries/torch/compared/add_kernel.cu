// What AddKernel() of cuda/support.h stands for on the emulated GPU.
namespace cuda_tests {

__global__ void AddKernel(int* values, int count, int step, int amount) {
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
  for (int i = 0; i < count; i += step) values[i] += amount;
}

}  // namespace cuda_tests
