#include "harness/libraries/nccl/errors.h"

#include <array>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/support/os/of_this_thread.h"

namespace ranktest::internal {
namespace {

std::string& LastNcclReason() { return OfThisThread<std::string, struct NcclReason>(); }

ncclResult_t FailNcclCall(const char* function, ncclResult_t code, const char* why) {
  PrintReason(function, ncclGetErrorString(code), why);
  LastNcclReason() = why;
  return code;
}

}  // namespace

ncclResult_t NcclCall(const char* name, const std::function<void()>& body) try {
  Require(
      VisibleGpus() > 0, cudaErrorNoDevice,
      "there are no emulated GPUs on the backend gloo, or with all hidden by CUDA_VISIBLE_DEVICES");
  Require(!InHostFunction(), cudaErrorNotPermitted,
          "a host function of a stream may not call NCCL");
  body();
  return ncclSuccess;
} catch (const NcclError& error) {
  return FailNcclCall(name, error.code, error.what());
} catch (const CudaError& error) {
  return FailNcclCall(name, ncclUnhandledCudaError, error.what());
} catch (const std::exception& error) {
  return FailNcclCall(name, ncclSystemError, error.what());
}

void RefuseCall(GpuMisused misused) {
  const std::string why = "it " + misused.did;
  ReportGpuMisuse(std::move(misused));
  throw NcclError(ncclInvalidArgument, why);
}

}  // namespace ranktest::internal

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kTexts{"no error",
                              "unhandled cuda error",
                              "unhandled system error",
                              "internal error",
                              "invalid argument",
                              "invalid usage",
                              "remote process exited or there was a network error",
                              "NCCL operation in progress"};
  return static_cast<std::size_t>(result) < kTexts.size() ? kTexts.at(result)
                                                          : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  return ranktest::internal::LastNcclReason().c_str();
}
