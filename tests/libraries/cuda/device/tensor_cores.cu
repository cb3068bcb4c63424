#include <cuda_awbarrier_primitives.h>
#include <cuda_bf16.h>
#include <cuda_pipeline_primitives.h>
#include <mma.h>

#include <type_traits>

#include "tests/libraries/cuda/device/tensor_cores.h"

using namespace nvcuda;

// Into shared memory, by rows or by columns.
template <typename T>
__device__ void Stage(T* to, const float* from, int rows, int columns, bool by_rows) {
#pragma unroll 1
  for (int i = threadIdx.x; i < rows * columns; i += 32)
    to[by_rows ? i : i % columns * rows + i / columns] = T(from[i]);
  __syncwarp();
}

template <typename Kind, typename In, typename Sum, int kM, int kN, int kK, bool kByRows>
__global__ void ByWmma(const float* a, const float* b, float* c) {
  using Layout = std::conditional_t<kByRows, wmma::row_major, wmma::col_major>;
  __shared__ alignas(32) In own_a[kM * kK], own_b[kK * kN];
  __shared__ alignas(32) Sum own_c[kM * kN];
  Stage(own_a, a, kM, kK, kByRows);
  Stage(own_b, b, kK, kN, kByRows);
  Stage(own_c, c, kM, kN, kByRows);
  wmma::fragment<wmma::matrix_a, kM, kN, kK, Kind, Layout> of_a;
  wmma::fragment<wmma::matrix_b, kM, kN, kK, Kind, Layout> of_b;
  wmma::fragment<wmma::accumulator, kM, kN, kK, Sum> sum;
  wmma::load_matrix_sync(of_a, own_a, kByRows ? kK : kM);
  wmma::load_matrix_sync(of_b, own_b, kByRows ? kN : kK);
  wmma::load_matrix_sync(sum, own_c, kByRows ? kN : kM,
                         kByRows ? wmma::mem_row_major : wmma::mem_col_major);
  wmma::mma_sync(sum, of_a, of_b, sum);
  wmma::store_matrix_sync(own_c, sum, kByRows ? kM : kN,
                          kByRows ? wmma::mem_col_major : wmma::mem_row_major);
#pragma unroll 1
  for (int i = threadIdx.x; i < kM * kN; i += 32)
    c[i] = float(own_c[kByRows ? i % kN * kM + i / kN : i]);
}

// The places of the elements are those of the figures in PTX's manual.
__device__ int PlaceInSum(int i) {
  return (threadIdx.x / 4 + i / 2 * 8) * 8 + threadIdx.x % 4 * 2 + i % 2;
}

__global__ void ByLdmatrix(const float* a, const float* b, float* c) {
  __shared__ alignas(16) half own_a[16][16], own_b[16][8];
  Stage(own_a[0], a, 16, 16, true);
  Stage(own_b[0], b, 16, 8, true);
  const int lane = threadIdx.x;
  unsigned x[4], y[2];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(unsigned(__cvta_generic_to_shared(&own_a[lane % 16][lane / 16 * 8]))));
  // The upper lanes' addresses are not used.
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0,%1}, [%2];"
               : "=r"(y[0]), "=r"(y[1])
               : "l"(lane < 16 ? own_b[lane] : nullptr));
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[PlaceInSum(0)]), "+f"(c[PlaceInSum(1)]), "+f"(c[PlaceInSum(2)]),
        "+f"(c[PlaceInSum(3)])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
}

__global__ void ByMmaOfTensorFloat(const float* a, const float* b, float* c) {
  const int group = threadIdx.x / 4;
  const int k = threadIdx.x % 4;
  const auto at = [](const float* matrix, int row, int column) {
    return __float_as_uint(matrix[row * 8 + column]);
  };
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[PlaceInSum(0)]), "+f"(c[PlaceInSum(1)]), "+f"(c[PlaceInSum(2)]),
        "+f"(c[PlaceInSum(3)])
      : "r"(at(a, group, k)), "r"(at(a, group + 8, k)), "r"(at(a, group, k + 4)),
        "r"(at(a, group + 8, k + 4)), "r"(at(b, k, group)), "r"(at(b, k + 4, group)));
}

template <int kBits>
__global__ void ByMmaOfNarrow(const float* a, const float* b, float* c) {
  constexpr int kEach = 32 / kBits;
  const int group = threadIdx.x / 4;
  unsigned x = 0, y = 0;
#pragma unroll 1
  for (int i = 0; i < kEach; ++i) {
    const int k = threadIdx.x % 4 * kEach + i;
    x |= (int(a[group * 4 * kEach + k]) & ((1U << kBits) - 1)) << (i * kBits);
    y |= (int(b[k * 8 + group]) & ((1U << kBits) - 1)) << (i * kBits);
  }
  int low = c[PlaceInSum(0)], high = c[PlaceInSum(1)];
  if constexpr (kBits == 4) {
    asm volatile(
        "mma.sync.aligned.m8n8k32.row.col.satfinite.s32.s4.s4.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(low), "+r"(high)
        : "r"(x), "r"(y));
  } else {
    asm volatile(
        "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.and.popc {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(low), "+r"(high)
        : "r"(x), "r"(y));
  }
  c[PlaceInSum(0)] = low;
  c[PlaceInSum(1)] = high;
}

int ListProductKernels(const ProductKernel** kernels) {
  static const ProductKernel all[] = {
      {"half", ByWmma<half, half, float, 16, 16, 16, true>, 16, 16, 16, -3, 3},
      {"sums of half", ByWmma<half, half, half, 32, 8, 16, false>, 32, 8, 16, -3, 3},
      {"bfloat16", ByWmma<__nv_bfloat16, __nv_bfloat16, float, 8, 32, 16, false>, 8, 32, 16, -3, 3},
      {"tf32", ByWmma<wmma::precision::tf32, float, float, 16, 16, 8, true>, 16, 16, 8, -3, 3},
      {"double", ByWmma<double, double, double, 8, 8, 4, false>, 8, 8, 4, -3, 3},
      {"int8", ByWmma<signed char, signed char, int, 16, 16, 16, true>, 16, 16, 16, -100, 100},
      {"ldmatrix", ByLdmatrix, 16, 8, 16, -3, 3},
      {"mma of tf32", ByMmaOfTensorFloat, 16, 8, 8, -3, 3},
      {"mma of int4", ByMmaOfNarrow<4>, 8, 8, 32, -8, 7},
      {"mma of bits", ByMmaOfNarrow<1>, 8, 8, 128, 0, 1}};
  *kernels = all;
  return sizeof all / sizeof all[0];
}

__global__ void ReverseByCopies(int* values, CopyWait wait) {
  __shared__ int staged[128];
  __shared__ __mbarrier_t barrier;
  const int own = threadIdx.x;
  if (own == 0) __mbarrier_init(&barrier, 64);
  __syncthreads();
  for (int i = own; i < 128; i += 64) {
    __pipeline_memcpy_async(&staged[i], &values[i], sizeof(int));
    __pipeline_commit();
  }
  if (wait >= CopyWait::kOnBarrier) {
    __pipeline_arrive_on(&barrier);
    const __mbarrier_token_t token = __mbarrier_arrive(&barrier);
    while (wait == CopyWait::kOnBarrier && !__mbarrier_test_wait(&barrier, token)) continue;
  } else if (wait != CopyWait::kNone) {
    __pipeline_wait_prior(1);
  }
  if (wait != CopyWait::kWithoutBarrier) __syncthreads();
  const int early = staged[63 - own];
  if (wait != CopyWait::kOneGroupTooFew) __pipeline_wait_prior(0);
  __syncthreads();
  values[64 + own] = early;
  values[own] = staged[127 - own];
}

__global__ void CopyWithZeros(int* values) {
  __shared__ int4 staged;
  __pipeline_memcpy_async(&staged, values, 16, 8);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  values[1] = staged.x + staged.y + staged.z + staged.w;
}

__global__ void LoadInHalfAWarp(float* values) {
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  if (threadIdx.x >= 16) return;
  wmma::load_matrix_sync(sum, values, 16, wmma::mem_row_major);
  values[0] = sum.x[1];
}

__global__ void LoadFragment(const float* values, int stride, float* sum) {
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> own;
  wmma::load_matrix_sync(own, values, stride, wmma::mem_row_major);
  atomicAdd(sum, own.x[0]);
}
