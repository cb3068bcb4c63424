// CUDA's half for host code, with libtorch's conversions.
#pragma once
#pragma GCC system_header

#if defined(__CUDACC__) || defined(RANKTEST_TOOLKIT_HEADERS)
#include_next <cuda_fp16.h>
#else

#ifdef __cplusplus

#include <c10/util/Half.h>

struct __half {
  __half() = default;
  __half(float value) : value_(value) {}
  operator float() const { return value_; }

 private:
  c10::Half value_;
};
using half = __half;

inline __half __float2half(float value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline float __half2float(__half value) { return value; }

#endif

#endif
