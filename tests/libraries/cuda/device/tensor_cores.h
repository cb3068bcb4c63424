// Kernels for the tensor cores and for asynchronous copies.
#pragma once

#include <cuda_runtime.h>

// Each of the kernels for products has one warp, which computes c += a * b on small whole numbers.
// All three are given as floats, by rows.
struct ProductKernel {
  const char* name;
  void (*kernel)(const float* a, const float* b, float* c);
  int m, n, k;
  int lowest, highest;  // Of the factors.
};
int ListProductKernels(const ProductKernel** kernels);

enum class CopyWait : unsigned char {
  kRight,
  kNone,
  kOneGroupTooFew,
  kWithoutBarrier,
  kOnBarrier,
  kBarrierIgnored
};
// For 64 threads. It reverses 128 values, which come in two groups.
__global__ void ReverseByCopies(int* values, CopyWait wait);
__global__ void CopyWithZeros(int* values);
__global__ void LoadInHalfAWarp(float* values);
__global__ void LoadFragment(const float* values, int stride, float* sum);
