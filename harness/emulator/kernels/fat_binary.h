// Unpacks the PTX from what nvcc has put into an object. The layout is not documented. This is what
// nvcc 12 and 13 were seen to write.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace ranktest::internal::ptx {

// The input is not what nvcc writes, or is beyond a limit.
struct Damaged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The compute capability that the emulated GPUs state.
inline constexpr int kOwnTarget = 80;

// Like a driver, it takes the newest PTX that the GPU can run. If all is newer, it takes the
// oldest. The result is empty if there is only machine code. Throws Damaged.
std::string UnpackPtx(std::string_view binary);

// For what __cudaRegisterFatBinary() is given. With -rdc it holds one binary for each object.
std::vector<std::string_view> BinariesOf(const void* wrapper);

}  // namespace ranktest::internal::ptx
