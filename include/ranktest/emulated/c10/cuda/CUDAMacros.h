// The headers of this folder take the place of libtorch's, which need a CUDA toolkit. What they
// declare is in an inline namespace, apart from the symbols of libc10_cuda.
#pragma once

#include <c10/macros/Macros.h>
