#include "heat.h"

__global__ void RelaxCells(const float* now, float* next, int first, int last, float* change) {
  const int i = first + blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= last) return;
  const float mean = (now[i - 1] + now[i + 1]) / 2;
  next[i] = mean;
  atomicAdd(change, (mean - now[i]) * (mean - now[i]));
}

void Relax(const float* now, float* next, int first, int last, float* change, cudaStream_t stream) {
  RelaxCells<<<(last - first + 127) / 128, 128, 0, stream>>>(now, next, first, last, change);
}
