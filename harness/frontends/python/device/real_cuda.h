// PyTorch's usual wheel loads libtorch_cuda, and cannot be imported without it.
#pragma once

namespace ranktest::internal::python {

// Takes that library's kernels out of the dispatcher, which is then as in a build without CUDA.
void UnregisterRealCuda();

}  // namespace ranktest::internal::python
