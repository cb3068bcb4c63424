// A kernel, and the function that launches it.
#pragma once

#include <cuda_runtime.h>

__global__ void Scale(float* values, int count, float factor);

cudaError_t LaunchScale(float* values, int count, float factor, cudaStream_t stream);
