// For libraries of programs that check themselves.
#pragma once

#include <cstdio>

// It is called with what was wrong, or with null for each check that has held.
using Tell = void (*)(const char* failed);
static Tell tell;

#define CHECK(condition) tell((condition) ? nullptr : #condition)

template <typename T>
static T* Managed(int count = 1) {
  T* values = nullptr;
  cudaMallocManaged(&values, count * sizeof(T));
  cudaMemset(values, 0, count * sizeof(T));
  return values;
}

static bool Finishes() {
  return cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess;
}
