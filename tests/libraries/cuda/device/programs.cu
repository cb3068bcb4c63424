// What device code does, in programs that give the same on any GPU.

#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>
#include <cmath>
#include <cuda/barrier>

#include "programs.h"

namespace groups = cooperative_groups;

namespace {

__host__ __device__ int Collatz(int n) {
  int steps = 0;
  for (; n != 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
  return steps;
}

__host__ __device__ __noinline__ int Fibonacci(int n) {
  return n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2);
}

struct Shape {
  __device__ virtual int Area(int size) const { return size; }
  __device__ virtual ~Shape() {}
};
struct Square : Shape {
  __device__ int Area(int size) const override { return size * size; }
};

struct Table {
  int values[7];
  double scale;
};
__host__ __device__ __noinline__ Table Doubled(Table table, int at) {
  table.values[at] *= 2;
  return table;
}

__device__ int (*chosen)(int) = Fibonacci;

__global__ void __launch_bounds__(64) Diverge(int* out, Table table) {
  const int t = threadIdx.x;
  const Shape* const shape = t % 3 == 0 ? new Square : new Shape;
  out[t] = Collatz(t + 1) + chosen(t % 11) + shape->Area(t) +
           Doubled(table, t % 7).values[t % 5] * table.scale;
  delete shape;
  assert(t < 50);
}

void Calls() {
  int* const out = Managed<int>(50);
  const Table table{{1, 2, 3, 4, 5, 6, 7}, 3};
  Diverge<<<1, 50>>>(out, table);
  CHECK(Finishes());
  for (int t = 0; t < 50; ++t)
    CHECK(out[t] == Collatz(t + 1) + Fibonacci(t % 11) + (t % 3 == 0 ? t * t : t) +
                        Doubled(table, t % 7).values[t % 5] * 3);
  Diverge<<<1, 65>>>(out, table);
  CHECK(cudaGetLastError() != cudaSuccess);
}

__global__ void Transpose(const short* in, short* out, int width, int height) {
  __shared__ short tile[8][9];
  extern __shared__ int4 wide[];
  const int x = threadIdx.x, y = threadIdx.y;
  if (y >= height) return;
  tile[y][x] = in[y * width + blockIdx.x * 8 + x];
  wide[y * 8 + x] = make_int4(0, 0, 0, 1);
  const int threads = __syncthreads_count(1);
  const int i = y * 8 + x;
  out[blockIdx.x * threads + i] = tile[i % height][i / height] * wide[threads - 1 - i].w;
}

void SharedMemory() {
  short* const in = Managed<short>(16 * 5);
  short* const out = Managed<short>(16 * 5);
  for (int i = 0; i < 16 * 5; ++i) in[i] = i;
  Transpose<<<2, dim3(8, 8), 64 * sizeof(int4)>>>(in, out, 16, 5);
  CHECK(Finishes());
  for (int i = 0; i < 16 * 5; ++i) CHECK(out[i] == i % 5 * 16 + i / 5);
}

__global__ void InWarp(unsigned (*out)[32]) {
  const unsigned lane = threadIdx.x;
  out[0][lane] = __shfl_up_sync(~0U, lane, 3, 8);
  out[1][lane] = __shfl_down_sync(~0U, lane, 5, 16);
  out[2][lane] = __shfl_xor_sync(~0U, lane * 1.0, 6);
  if (lane % 2 == 0) {
    out[3][lane] = __shfl_sync(~0U, 100 + lane, 1);
  } else {
    out[3][lane] = 2 * __shfl_sync(~0U, 200 + lane, 2);
  }
  out[4][lane] = __ballot_sync(~0U, lane % 3 == 0);
  out[5][lane] =
      __any_sync(lane < 16 ? 0xffffU : 0xffff0000U, lane == 20) + 2 * __all_sync(~0U, lane < 32);
  out[6][lane] = __match_any_sync(~0U, lane / 4);
  out[7][lane] = lane < 3 ? groups::coalesced_threads().size() : 0;
  out[8][lane] = groups::tiled_partition<4>(groups::this_thread_block()).shfl(lane, 2);
#if __CUDA_ARCH__ >= 800
  out[9][lane] = __reduce_max_sync(~0U, 5 - static_cast<int>(lane));
#else
  out[9][lane] = 5;
#endif
  asm("{ .reg .pred p; setp.lt.u32 p, %1, 7; @p bra done; mov.u32 %0, %%lanemask_lt; done: }"
      : "+r"(out[10][lane])
      : "r"(lane));
}

void Warps() {
  auto* const out = Managed<unsigned[32]>(11);
  InWarp<<<1, 32>>>(out);
  CHECK(Finishes());
  for (unsigned lane = 0; lane < 32; ++lane) {
    const unsigned wanted[11] = {lane % 8 < 3 ? lane : lane - 3,
                                 lane % 16 < 11 ? lane + 5 : lane,
                                 lane ^ 6,
                                 lane % 2 == 0 ? 201U : 204U,
                                 0x49249249,
                                 lane < 16 ? 2U : 3U,
                                 15U << lane / 4 * 4,
                                 lane < 3 ? 3U : 0U,
                                 lane / 4 * 4 + 2,
                                 5,
                                 lane < 7 ? 0 : (1U << lane) - 1};
    for (int row = 0; row < 11; ++row) CHECK(out[row][lane] == wanted[row]);
  }
}

__global__ void CountUnderALock(int* counts) {
  __shared__ int own;
  if (threadIdx.x == 0) own = 0;
  __syncthreads();
  atomicAdd(&own, 1);
  while (atomicCAS(&counts[0], 0, 1) != 0) continue;
  __threadfence();
  ++*static_cast<volatile int*>(&counts[1]);
  __threadfence();
  atomicExch(&counts[0], 0);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&counts[2], own);
}

// Each block takes the value of the next, several times.
__global__ void Rotate(int* values) {
  for (int round = 0; round < 3; ++round) {
    const int next = values[(blockIdx.x + 1) % gridDim.x];
    groups::this_grid().sync();
    if (threadIdx.x == 0) values[blockIdx.x] = next;
    groups::this_grid().sync();
  }
}

void Waiting() {
  int* values = Managed<int>(9);
  CountUnderALock<<<3, 70>>>(values);
  CHECK(Finishes() && values[1] == 210 && values[2] == 210);
  for (int i = 0; i < 9; ++i) values[i] = i;
  void* arguments[] = {&values};
  CHECK(cudaLaunchCooperativeKernel(reinterpret_cast<void*>(Rotate), 9, 64, arguments) ==
            cudaSuccess &&
        Finishes());
  for (int i = 0; i < 9; ++i) CHECK(values[i] == (i + 3) % 9);
  CHECK(cudaLaunchCooperativeKernel(reinterpret_cast<void*>(Rotate), 1 << 20, 64, arguments) ==
        cudaErrorCooperativeLaunchTooLarge);
  cudaGetLastError();
}

// From compute_80 on, these copies are instructions of their own.
__global__ void Stage(const int* from, int* to) {
  __shared__ int staged[64];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  for (int round = 0; round < 2; ++round) {
    cuda::memcpy_async(groups::this_thread_block(), staged, from + 64 * round,
                       cuda::aligned_size_t<4>(sizeof staged), barrier);
    barrier.arrive_and_wait();
    to[64 * round + threadIdx.x] = staged[63 - threadIdx.x];
    barrier.arrive_and_wait();
  }
}

void Copies() {
  int* values = Managed<int>(256);
  for (int i = 0; i < 128; ++i) values[i] = i;
  Stage<<<1, 64>>>(values, values + 128);
  CHECK(Finishes() && values[128] == 63 && values[191] == 0 && values[192] == 127);
}

constexpr int kFunctions = 10;
template <typename T>
__host__ __device__ void Evaluate(T x, T* out) {
  const T values[kFunctions] = {
      sin(x * 1000), tan(x),         exp(x),    log(x),  pow(x, x),
      erf(x),        atan2(x, T(2)), tgamma(x), cbrt(x), fmod(x * 99, T(7))};
  for (int i = 0; i < kFunctions; ++i) out[i] = values[i];
}

__global__ void Calculate(float (*floats)[kFunctions], double (*doubles)[kFunctions],
                          float* small) {
  Evaluate(0.25F * (threadIdx.x + 1), floats[threadIdx.x]);
  Evaluate(0.25 * (threadIdx.x + 1), doubles[threadIdx.x]);
  if (threadIdx.x > 0) return;
  small[0] = __half2float(__high2half(
      __hfma2(__floats2half2_rn(1, small[0]), __float2half2_rn(3), __float2half2_rn(0.5F))));
  small[1] = __bfloat162float(__float2bfloat16(small[1]) + __float2bfloat16(256));
  small[2] = __fadd_ru(small[2], 1e-20F) - __fadd_rd(small[2], 1e-20F);
}

void Numbers() {
  auto* const floats = Managed<float[kFunctions]>(32);
  auto* const doubles = Managed<double[kFunctions]>(32);
  float* const small = Managed<float>(3);
  small[0] = small[1] = small[2] = 1.5F;
  Calculate<<<1, 32>>>(floats, doubles, small);
  CHECK(Finishes() && small[0] == 5 && small[1] == 258 && small[2] == 0x1p-23F);
  for (int t = 0; t < 32; ++t) {
    double wanted[kFunctions];
    Evaluate(0.25 * (t + 1), wanted);
    for (int i = 0; i < kFunctions; ++i) {
      CHECK(std::abs(floats[t][i] - wanted[i]) <= 6e-7 * std::abs(wanted[i]));
      CHECK(std::abs(doubles[t][i] - wanted[i]) <= 3e-15 * std::abs(wanted[i]));
    }
  }
}

}  // namespace

__device__ int counters[3] = {1, 2, 3};
__device__ int* last_counter = counters + 2;
__constant__ float weights[2] = {0.5F};
__managed__ int total = 40;

__global__ void UseVariables() { total += ++*last_counter * (weights[0] + weights[1]); }

// They must be as new each time that this is called in a case of its own.
static void Variables() {
  const float weight = 1.5F;
  int counter = 0;
  size_t bytes = 0;
  CHECK(total == 40);
  CHECK(cudaMemcpyToSymbol(weights, &weight, sizeof weight, sizeof weight) == cudaSuccess);
  UseVariables<<<1, 1>>>();
  CHECK(Finishes() && total == 48);
  CHECK(cudaMemcpyFromSymbol(&counter, counters, sizeof counter, 8) == cudaSuccess && counter == 4);
  CHECK(cudaGetSymbolSize(&bytes, counters) == cudaSuccess && bytes == 12);
  CHECK(cudaMemcpyFromSymbol(&counter, counters, sizeof counter, 12) == cudaErrorInvalidValue);
  cudaGetLastError();
  if (cudaSetDevice(1) != cudaSuccess) return;
  CHECK(cudaMemcpyFromSymbol(&counter, counters, sizeof counter, 8) == cudaSuccess && counter == 3);
}

extern "C" void RunPrograms(Tell given) {
  tell = given;
  for (const auto program : {Calls, SharedMemory, Warps, Waiting, Copies, Numbers, Variables})
    program();
}
