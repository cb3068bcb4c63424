// What becomes of a call of NVIDIA's libraries that is not emulated.
#pragma once

#include <cstdint>
#include <string>

namespace ranktest::internal {

enum class NvidiaLibrary : std::uint8_t {
  kRuntime,
  kDriver,
  kNccl,
  kCublas,
  kCurand,
  kCudnn,
  kNvml
};

// Fails the case, and returns the library's code for what is not supported.
int RefuseFunction(NvidiaLibrary library, const char* name);
// Only fails the case.
void ReportUnemulated(const std::string& what);
// The constructor of a shared library may run before the harness's.
bool CanReport();

const char* TextOfNvml(int code);
// What NVTX is told to load. No such file exists.
inline constexpr const char* kNvtxLibrary = "libranktest_nvtx.so";

}  // namespace ranktest::internal
