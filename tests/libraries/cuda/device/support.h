#pragma once

#include "tests/libraries/cuda/device/kernels.h"
#include "tests/libraries/cuda/support.h"

namespace cuda_tests {

// In one block.
template <typename... Parameters>
void Start(void (*kernel)(Parameters...), unsigned threads, cudaStream_t stream,
           std::type_identity_t<Parameters>... values) {
  std::array<void*, sizeof...(Parameters)> arguments{static_cast<void*>(&values)...};
  OK(cudaLaunchKernel(kernel, 1, threads, arguments.data(), 0, stream));
}

class DeviceCode : public testing::Test {
 protected:
  static ranktest::Options DistOptions() { return {ranktest::WorldSizes(1), ranktest::NoGroup()}; }

  int* const data = Ints(64);
  int* const other = Ints(64);
  cudaStream_t first = NewStream();
  cudaStream_t second = NewStream();
};

}  // namespace cuda_tests
