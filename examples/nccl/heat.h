// Heat spreads along a ring of cells, of which each rank has a part.
#pragma once

#include <cuda_runtime.h>

// Gives the cells from `first` to before `last` the mean of their neighbours, and adds the squares
// of their changes to `change`.
void Relax(const float* now, float* next, int first, int last, float* change, cudaStream_t stream);
