// The CPU time of kernels with all checks on, over that of a plain loop, and the time of a launch.

#include <algorithm>
#include <cstdio>
#include <vector>

#include <gtest/gtest.h>

#include "benchmarks/least_seconds.h"

__global__ void Saxpy(int count, float factor, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = factor * x[i] + y[i];
}

__global__ void Stencil(int side, const float* now, float* next) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x + 1;
  const int row = blockIdx.y * blockDim.y + threadIdx.y + 1;
  const int i = row * side + column;
  if (column < side - 1 && row < side - 1)
    next[i] = 0.25F * (now[i + 1] + now[i - 1] + now[i + side] + now[i - side]);
}

__global__ void Multiply(int side, const float* a, const float* b, float* product) {
  __shared__ float of_a[16][16];
  __shared__ float of_b[16][16];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const int row = blockIdx.y * 16 + y;
  const int column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int tile = 0; tile < side; tile += 16) {
    of_a[y][x] = a[row * side + tile + x];
    of_b[y][x] = b[(tile + y) * side + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += of_a[y][k] * of_b[k][x];
    __syncthreads();
  }
  product[row * side + column] = sum;
}

__global__ void Reduce(int count, const float* values, float* total) {
  __shared__ float parts[256];
  const int i = blockIdx.x * 256 + threadIdx.x;
  parts[threadIdx.x] = i < count ? values[i] : 0;
  for (int step = 128; step > 0; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) parts[threadIdx.x] += parts[threadIdx.x + step];
  }
  if (threadIdx.x == 0) atomicAdd(total, parts[0]);
}

TEST(Kernels, AgainstPlainLoops) {
  const volatile int given = 1024;  // So that no loop is made for this size alone.
  const int side = given;
  const int count = side * side;
  const int small = side / 4;
  std::vector<float> in(count);
  std::vector<float> out(count);
  for (int i = 0; i < count; ++i) in[i] = i % 3;
  float* x = nullptr;
  float* y = nullptr;
  cudaMalloc(&x, count * sizeof(float));
  cudaMalloc(&y, count * sizeof(float));
  cudaMemcpy(x, in.data(), count * sizeof(float), cudaMemcpyHostToDevice);
  const auto compare = [&](const char* name, const auto& launch, const auto& loop) {
    cudaMemset(y, 0, count * sizeof(float));
    std::fill(out.begin(), out.end(), 0);
    const double emulated = LeastSeconds(launch);
    const double plain = LeastSeconds(loop);
    std::vector<float> result(count);
    cudaMemcpy(result.data(), y, count * sizeof(float), cudaMemcpyDeviceToHost);
    EXPECT_TRUE(result == out) << name;
    std::printf("%-16s %6.2f ms over %5.2f ms = %4.1f\n", name, 1e3 * emulated, 1e3 * plain,
                emulated / plain);
  };
  compare(
      "saxpy", [&] { Saxpy<<<count / 256, 256>>>(count, 2, x, y); },
      [&] {
        for (int i = 0; i < count; ++i) out[i] = 2 * in[i] + out[i];
      });
  compare(
      "Jacobi stencil", [&] { Stencil<<<dim3(side / 32, side / 8), dim3(32, 8)>>>(side, x, y); },
      [&] {
        for (int row = 1; row < side - 1; ++row) {
          for (int i = row * side + 1; i < (row + 1) * side - 1; ++i)
            out[i] = 0.25F * (in[i + 1] + in[i - 1] + in[i + side] + in[i - side]);
        }
      });
  compare(
      "tiled matmul",
      [&] { Multiply<<<dim3(small / 16, small / 16), dim3(16, 16)>>>(small, x, x, y); },
      [&] {
        std::fill_n(out.begin(), small * small, 0);
        for (int row = 0; row < small; ++row) {
          for (int k = 0; k < small; ++k) {
            for (int column = 0; column < small; ++column)
              out[row * small + column] += in[row * small + k] * in[k * small + column];
          }
        }
      });
  compare(
      "tree reduction", [&] { Reduce<<<count / 256, 256>>>(count, x, y); },
      [&] {
        float total = 0;
        for (const float value : in) total += value;
        out[0] += total;
      });

  const auto time_launches = [&](const char* beside) {
    const double seconds = LeastSeconds([&] {
      for (int i = 0; i < 1000; ++i) Saxpy<<<1, 32>>>(32, 2, x + 32 * i, y + 32 * i);
    });
    std::printf("a launch of one warp, beside %s: %.1f us\n", beside, 1e3 * seconds);
  };
  time_launches("nothing");
  for (int i = 0; i < 40'000; ++i) {
    void* other = nullptr;
    cudaMalloc(&other, 256);
  }
  time_launches("40,000 allocations");
}
