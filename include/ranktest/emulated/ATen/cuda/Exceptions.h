// Takes the place of the header of this name, which needs a CUDA toolkit.
#pragma once

#include <c10/cuda/CUDAException.h>

#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
