// CUDA's bfloat16 for host code.
#pragma once
#pragma GCC system_header

#if defined(__CUDACC__) || defined(RANKTEST_TOOLKIT_HEADERS)
#include_next <cuda_bf16.h>
#else

#ifdef __cplusplus

#include <ranktest/detail/small_float.h>

struct __nv_bfloat16 {
  __nv_bfloat16() = default;
  __nv_bfloat16(float value) : value_(value) {}
  operator float() const { return static_cast<float>(value_); }

 private:
  ranktest::detail::Bfloat16 value_;
};
using nv_bfloat16 = __nv_bfloat16;

inline __nv_bfloat16 __float2bfloat16(float value) { return value; }
inline __nv_bfloat16 __float2bfloat16_rn(float value) { return value; }
inline float __bfloat162float(__nv_bfloat16 value) { return value; }

#endif

#endif
