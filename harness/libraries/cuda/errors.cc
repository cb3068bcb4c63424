#include "harness/libraries/cuda/errors.h"

#include <array>
#include <cstdio>
#include <map>
#include <utility>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// For each GPU, the number of its case and then its code.
std::array<std::atomic<std::uint64_t>, kMaxEmulatedGpus + 1> lasting_errors{};
constexpr int kCodeBits = 16;

cudaError_t LastingCode() {
  const std::uint64_t own = lasting_errors.at(static_cast<std::size_t>(CurrentGpu()));
  return own != 0 && own >> kCodeBits == GpuCaseNumber()
             ? static_cast<cudaError_t>(own % (1 << kCodeBits))
             : cudaSuccess;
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
      RANKTEST_ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
      RANKTEST_ERROR(cudaErrorNoKernelImageForDevice,
                     "no kernel image is available for execution on the device"),
      RANKTEST_ERROR(cudaErrorUnsupportedLimit, "limit is not supported on this architecture"),
      RANKTEST_ERROR(cudaErrorInvalidPtx, "a PTX JIT compilation failed"),
      RANKTEST_ERROR(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
      RANKTEST_ERROR(cudaErrorAssert, "device-side assert triggered"),
      RANKTEST_ERROR(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch"),
      RANKTEST_ERROR(cudaErrorNotPermitted, "operation not permitted"),
      RANKTEST_ERROR(cudaErrorNotSupported, "operation not supported"),
      RANKTEST_ERROR(cudaErrorIllegalState,
                     "the operation cannot be performed in the present state"),
      RANKTEST_ERROR(cudaErrorStreamCaptureUnsupported,
                     "operation not permitted when stream is capturing"),
      RANKTEST_ERROR(cudaErrorStreamCaptureInvalidated,
                     "operation failed due to a previous error during capture"),
      RANKTEST_ERROR(cudaErrorStreamCaptureMerge,
                     "operation would result in a merge of separate capture sequences"),
      RANKTEST_ERROR(cudaErrorStreamCaptureUnmatched,
                     "capture was not ended in the same stream as it began"),
      RANKTEST_ERROR(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
      RANKTEST_ERROR(cudaErrorStreamCaptureIsolation,
                     "dependency created on uncaptured work in another stream"),
      RANKTEST_ERROR(
          cudaErrorStreamCaptureImplicit,
          "operation would make the legacy stream depend on a capturing blocking stream"),
      RANKTEST_ERROR(cudaErrorCapturedEvent,
                     "operation not permitted on an event last recorded in a capturing stream"),
      RANKTEST_ERROR(cudaErrorStreamCaptureWrongThread,
                     "attempt to terminate a thread-local capture sequence from another thread"),
      RANKTEST_ERROR(cudaErrorGraphExecUpdateFailure, "the graph update was not performed"),
      RANKTEST_ERROR(cudaErrorUnknown, "unknown error")};
#undef RANKTEST_ERROR
  const auto found = known.find(error);
  if (found == known.end()) return {"unrecognized error code", "unrecognized error code"};
  return found->second;
}

}  // namespace

// A kept rank begins each case with none.
cudaError_t& LastCudaError() {
  thread_local cudaError_t error = cudaSuccess;
  thread_local std::uint64_t of_case = 0;
  if (std::exchange(of_case, GpuCaseNumber()) != GpuCaseNumber()) error = cudaSuccess;
  return error;
}

void RefuseWork(cudaError_t code, GpuMisused misused) {
  const std::string why = misused.who + " " + misused.did;
  ReportGpuMisuse(std::move(misused));
  throw CudaError(code, why);
}

cudaError_t CudaCall(const char* name, const std::function<void()>& body) try {
  if (VisibleGpus() == 0) return LastCudaError() = cudaErrorNoDevice;
  if (InHostFunction()) {
    ReportGpuMisuse({name, CallerSite(), "was called by a host function of a stream",
                     "CUDA forbids that, and may hang. Hand the work to another thread."});
    throw CudaError(cudaErrorNotPermitted, "a host function of a stream may not call CUDA");
  }
  if (const cudaError_t code = LastingCode(); code != cudaSuccess) return LastCudaError() = code;
  body();
  return cudaSuccess;
} catch (const LastingError& error) {
  lasting_errors.at(static_cast<std::size_t>(error.gpu)) =
      GpuCaseNumber() << kCodeBits | error.code;
  return Fail(name, error.code, error.what());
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

void ForgetLastingError(int gpu) { lasting_errors.at(static_cast<std::size_t>(gpu)) = 0; }

void PrintReason(const char* function, const char* error, const char* why) {
  std::fprintf(stderr, "ranktest: %s: %s: %s\n", function, error, WithoutTorchFrames(why).c_str());
}

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaGetLastError() { return std::exchange(LastCudaError(), LastingCode()); }
cudaError_t cudaPeekAtLastError() { return LastCudaError(); }
const char* cudaGetErrorName(cudaError_t error) { return NameAndText(error).first; }
const char* cudaGetErrorString(cudaError_t error) { return NameAndText(error).second; }
