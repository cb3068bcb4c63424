// The driver's interface is not emulated. Many programs include its header all the same.
#pragma once
#pragma GCC system_header

#if defined(__CUDACC__) || defined(RANKTEST_TOOLKIT_HEADERS)
#include_next <cuda.h>
#else

#define CUDA_VERSION 13000

#endif
