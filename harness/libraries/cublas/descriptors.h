// cuBLASLt's descriptors. The program may give them room itself, so each fits into its header's.
#pragma once

#include <array>
#include <cstdint>

namespace ranktest::internal::blas {

struct Layout {
  int type;
  int order;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  int batches = 1;
  int batch_mode = 0;
  std::int64_t stride = 0;
};
static_assert(sizeof(Layout) <= 64);

struct Matmul {
  int compute;
  int scale_type;
  int pointer_mode = 0;
  std::array<int, 3> operations{};  // Of A, B and C.
  unsigned epilogue = 1;
  int bias_type = -1;
  const void* bias = nullptr;
  std::int64_t bias_stride = 0;
  const void* aux = nullptr;
  std::int64_t aux_leading = 0;
  std::int64_t aux_stride = 0;
  std::int64_t alpha_stride = 0;
  int aux_type = -1;
  int multiprocessors = 0;
  std::int8_t accumulates_fast = 0;
  std::array<const void*, 5> scales{};  // They are for floats of 8 bits.
};
static_assert(sizeof(Matmul) <= 184);

struct Preference {
  std::uint64_t most_workspace = 0;
  // The rest change nothing.
  std::uint64_t implementations = UINT64_MAX;
  std::array<std::uint32_t, 7> limits{};
};
static_assert(sizeof(Preference) <= 64);

}  // namespace ranktest::internal::blas
