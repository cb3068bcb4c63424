#include "harness/libraries/cuda/errors.h"

#include <cstdio>
#include <map>
#include <utility>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// A kept rank begins each case with none.
cudaError_t& LastCudaError() {
  thread_local cudaError_t error = cudaSuccess;
  thread_local std::uint64_t of_case = 0;
  if (std::exchange(of_case, GpuCaseNumber()) != GpuCaseNumber()) error = cudaSuccess;
  return error;
}

cudaError_t Fail(const char* function, cudaError_t code, const char* why) {
  PrintReason(function, cudaGetErrorString(code), why);
  return LastCudaError() = code;
}

std::pair<const char*, const char*> NameAndText(cudaError_t error) {
#define RANKTEST_ERROR(name, text) \
  {                                \
    name, { #name, text }          \
  }
  static const auto& known = *new std::map<cudaError_t, std::pair<const char*, const char*>>{
      RANKTEST_ERROR(cudaSuccess, "no error"),
      RANKTEST_ERROR(cudaErrorInvalidValue, "invalid argument"),
      RANKTEST_ERROR(cudaErrorMemoryAllocation, "out of memory"),
      RANKTEST_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
      RANKTEST_ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
      RANKTEST_ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
      RANKTEST_ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
      RANKTEST_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
      RANKTEST_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
      RANKTEST_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
      RANKTEST_ERROR(cudaErrorNotReady, "device not ready"),
      RANKTEST_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
      RANKTEST_ERROR(cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
      RANKTEST_ERROR(cudaErrorPeerAccessNotEnabled, "peer access has not been enabled"),
      RANKTEST_ERROR(cudaErrorHostMemoryAlreadyRegistered, "the memory is already registered"),
      RANKTEST_ERROR(cudaErrorHostMemoryNotRegistered, "the memory is not registered"),
      RANKTEST_ERROR(cudaErrorMisalignedAddress, "misaligned address"),
      RANKTEST_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
      RANKTEST_ERROR(cudaErrorNotPermitted, "operation not permitted"),
      RANKTEST_ERROR(cudaErrorNotSupported, "operation not supported"),
      RANKTEST_ERROR(cudaErrorUnknown, "unknown error")};
#undef RANKTEST_ERROR
  const auto found = known.find(error);
  if (found == known.end()) return {"unrecognized error code", "unrecognized error code"};
  return found->second;
}

}  // namespace

cudaError_t CudaCall(const char* name, const std::function<void()>& body) try {
  if (VisibleGpus() == 0) return LastCudaError() = cudaErrorNoDevice;
  Require(!InHostFunction(), cudaErrorNotPermitted,
          "a host function of a stream may not call CUDA");
  body();
  return cudaSuccess;
} catch (const CudaError& error) {
  return Fail(name, error.code, error.what());
} catch (const gpu::OutOfMemory& error) {
  return Fail(name, cudaErrorMemoryAllocation, error.what());
} catch (const std::bad_alloc&) {
  return Fail(name, cudaErrorMemoryAllocation,
              "the host, which holds the GPU's bytes, has no room");
} catch (const std::exception& error) {
  return Fail(name, cudaErrorLaunchFailure, error.what());
}

void PrintReason(const char* function, const char* error, const char* why) {
  std::fprintf(stderr, "ranktest: %s: %s: %s\n", function, error, WithoutTorchFrames(why).c_str());
}

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaGetLastError() { return std::exchange(LastCudaError(), cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return LastCudaError(); }
const char* cudaGetErrorName(cudaError_t error) { return NameAndText(error).first; }
const char* cudaGetErrorString(cudaError_t error) { return NameAndText(error).second; }
