// CUDA's short vectors, such as float4, and the functions that make them.
#pragma once
#pragma GCC system_header

#if defined(__CUDACC__) || defined(RANKTEST_TOOLKIT_HEADERS)
#include_next <vector_types.h>
#else

// clang-format off
#define RANKTEST_VECTOR(name, parameters, ...) \
  typedef struct name name; \
  static inline name make_##name parameters { name made = {__VA_ARGS__}; return made; }
#define RANKTEST_VECTORS(name, T) \
  struct name##1 { T x; }; \
  struct __attribute__((aligned(2 * sizeof(T)))) name##2 { T x, y; }; \
  struct name##3 { T x, y, z; }; \
  struct __attribute__((aligned(sizeof(T) < 4 ? 4 * sizeof(T) : 16))) name##4 { T x, y, z, w; }; \
  RANKTEST_VECTOR(name##1, (T x), x) \
  RANKTEST_VECTOR(name##2, (T x, T y), x, y) \
  RANKTEST_VECTOR(name##3, (T x, T y, T z), x, y, z) \
  RANKTEST_VECTOR(name##4, (T x, T y, T z, T w), x, y, z, w)
// clang-format on

RANKTEST_VECTORS(char, signed char)
RANKTEST_VECTORS(uchar, unsigned char)
RANKTEST_VECTORS(short, short)
RANKTEST_VECTORS(ushort, unsigned short)
RANKTEST_VECTORS(int, int)
RANKTEST_VECTORS(uint, unsigned)
RANKTEST_VECTORS(long, long)
RANKTEST_VECTORS(ulong, unsigned long)
RANKTEST_VECTORS(longlong, long long)
RANKTEST_VECTORS(ulonglong, unsigned long long)
RANKTEST_VECTORS(float, float)
RANKTEST_VECTORS(double, double)

#undef RANKTEST_VECTORS
#undef RANKTEST_VECTOR

#endif
