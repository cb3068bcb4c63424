// CUDA's half for host code.
#pragma once
#pragma GCC system_header

#if defined(__CUDACC__) || defined(RANKTEST_TOOLKIT_HEADERS)
#include_next <cuda_fp16.h>
#else

#ifdef __cplusplus

#include <ranktest/detail/small_float.h>

struct __half {
  __half() = default;
  __half(float value) : value_(value) {}
  operator float() const { return static_cast<float>(value_); }

 private:
  ranktest::detail::Float16 value_;
};
using half = __half;

inline __half __float2half(float value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline float __half2float(__half value) { return value; }

#endif

#endif
