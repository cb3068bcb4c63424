// Many programs include the driver's header and use none of it. One that does needs the toolkit's.
#pragma once
#pragma GCC system_header

#if defined(__CUDACC__) || defined(RANKTEST_TOOLKIT_HEADERS)
#include_next <cuda.h>
#else

#define CUDA_VERSION 13000

#endif
