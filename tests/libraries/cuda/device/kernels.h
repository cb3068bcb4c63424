// The kernels that the tests launch themselves.
#pragma once

#include <cuda_runtime.h>

struct Span {
  int* values;
  int count;
};

// Thread t has the element t * step.
__global__ void Fill(int* values, int step, int value);
__global__ void AddOne(const int* in, int* out);
__global__ void AddAtomically(int* total);
__global__ void FillSpan(Span span);
__global__ void FillAt(int* values, long index);
__global__ void ExpectZero(const int* value);
__global__ void Greet(const char* name);

__global__ void Reverse(int* values, bool has_barrier);
__global__ void SumInWarp(int* values, bool has_sync);
__global__ void SyncInBranches();
__global__ void CountBlocks(int* total);
// Counts how many blocks of 1 MiB it gets from malloc(), up to 16, and frees them.
__global__ void ExhaustHeap(int* count);

// The first writes `data` and then sets the flag. The second polls it, and then copies the data.
__global__ void Produce(int* data, volatile int* flag, bool has_fence);
__global__ void Consume(const int* data, const volatile int* flag, int* copy);
__global__ void Meet(volatile int* own, volatile int* other);
// It doubles a value for each request of the host's.
__global__ void Serve(volatile int* requests, volatile int* answers, int* value, int rounds);

__global__ void OnlyMachineCode();
