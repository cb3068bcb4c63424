#include <cassert>
#include <cstdio>

#include "kernels.h"

__global__ void Fill(int* values, int step, int value) { values[threadIdx.x * step] = value; }

__global__ void AddOne(const int* in, int* out) { out[threadIdx.x] = in[threadIdx.x] + 1; }

__global__ void AddAtomically(int* total) { atomicAdd(total, 1); }

__global__ void FillSpan(Span span) {
  for (int i = threadIdx.x; i < span.count; i += blockDim.x) span.values[i] = 1;
}

__global__ void FillAt(int* values, long index) { values[index] = 1; }

__global__ void ExpectZero(const int* value) { assert(*value == 0); }

__global__ void Greet(const char* name) {
  printf("%s %3d %.1f %lx%%\n", name, threadIdx.x, 1.5F, 1L << 40);
}

__global__ void Reverse(int* values, bool has_barrier) {
  __shared__ int staged[64];
  staged[threadIdx.x] = values[threadIdx.x];
  if (has_barrier) __syncthreads();
  values[threadIdx.x] = staged[63 - threadIdx.x];
}

__global__ void SumInWarp(int* values, bool has_sync) {
  __shared__ int parts[32];
  parts[threadIdx.x] = values[threadIdx.x];
  for (int step = 16; step > 0; step /= 2) {
    if (has_sync) __syncwarp();
    if (threadIdx.x < step) parts[threadIdx.x] += parts[threadIdx.x + step];
  }
  if (threadIdx.x == 0) values[0] = parts[0];
}

__global__ void ExhaustHeap(int* count) {
  void* blocks[16];
  int got = 0;
  while (got < 16 && (blocks[got] = malloc(1 << 20)) != nullptr) ++got;
  *count = got;
  while (got > 0) free(blocks[--got]);
}

__global__ void CountBlocks(int* total) {
  if (threadIdx.x == 0) *total += 1;
}

__global__ void SyncInBranches() {
  if (threadIdx.x < 40) __syncthreads();
  __syncthreads();
}

__global__ void Produce(int* data, volatile int* flag, bool has_fence) {
  data[threadIdx.x] = 7;
  if (has_fence) __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) *flag = 1;
}

__global__ void Consume(const int* data, const volatile int* flag, int* copy) {
  while (*flag == 0) continue;
  __threadfence_system();
  copy[threadIdx.x] = data[threadIdx.x];
}

__global__ void Meet(volatile int* own, volatile int* other) {
  for (*other = 1; *own == 0;) continue;
}

__global__ void Serve(volatile int* requests, volatile int* answers, int* value, int rounds) {
  for (int round = 1; round <= rounds; ++round) {
    while (*requests != round) continue;
    __threadfence_system();
    *value *= 2;
    __threadfence_system();
    *answers = round;
  }
}
