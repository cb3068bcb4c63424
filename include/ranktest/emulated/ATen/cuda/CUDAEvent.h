// Takes the place of the header of this name, which needs a CUDA toolkit.
#pragma once

#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAEvent.h>
