// What becomes of a call of NVIDIA's libraries that is not emulated.
#pragma once

#include <cstdint>

namespace ranktest::internal {

enum class NvidiaLibrary : std::uint8_t { kRuntime, kDriver, kNccl, kCublas, kCudnn };

// Fails the case, and returns the library's code for what is not supported.
int RefuseFunction(NvidiaLibrary library, const char* name);

}  // namespace ranktest::internal
