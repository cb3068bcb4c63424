#include "scale.h"

__global__ void Scale(float* values, int count, float factor) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= factor;
}

cudaError_t LaunchScale(float* values, int count, float factor, cudaStream_t stream) {
  Scale<<<(count + 255) / 256, 256, 0, stream>>>(values, count, factor);
  return cudaGetLastError();
}
