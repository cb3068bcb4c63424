// What a program only asks of the driver's interface. Its codes and its attributes have the numbers
// of the runtime's, a device is a GPU's number, and each GPU has one context.

#include <dlfcn.h>

#include <cstdio>
#include <cstring>

#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/errors.h"

namespace ranktest::internal {
namespace {

// The runtime's last error stays as it is.
template <typename Body>
cudaError_t DriverCall(const char* name, const Body& body) {
  const cudaError_t last = LastCudaError();
  const cudaError_t code = CudaCall(name, body);
  LastCudaError() = last;
  return code;
}

constexpr std::uintptr_t kContextStep = 16;

void* ContextOf(int gpu) {
  return gpu::AsPointer(kContextStep * static_cast<std::uintptr_t>(ExistingGpu(gpu) + 1));
}

const char* NameInDriver(cudaError_t error) {
  static const auto& names = *new std::map<cudaError_t, const char*>{
      {cudaSuccess, "CUDA_SUCCESS"},
      {cudaErrorInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {cudaErrorMemoryAllocation, "CUDA_ERROR_OUT_OF_MEMORY"},
      {cudaErrorNoDevice, "CUDA_ERROR_NO_DEVICE"},
      {cudaErrorInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {cudaErrorIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {cudaErrorLaunchFailure, "CUDA_ERROR_LAUNCH_FAILED"},
      {cudaErrorNotPermitted, "CUDA_ERROR_NOT_PERMITTED"},
      {cudaErrorNotSupported, "CUDA_ERROR_NOT_SUPPORTED"}};
  const auto found = names.find(error);
  return found == names.end() ? "CUDA_ERROR_UNKNOWN" : found->second;
}

// The newest form of the function. One that is not emulated fails when it is called.
cudaError_t FindInDriver(const char* op, const char* name, void** function, int* status) {
  return DriverCall(op, [&] {
    const std::string plain = &Out(name);
    Out(function) = nullptr;
    for (const char* const version : {"_v3", "_v2", ""}) {
      if (*function == nullptr && plain.starts_with("cu"))
        *function = dlsym(RTLD_DEFAULT, (plain + version).c_str());
    }
    if (status != nullptr) *status = *function == nullptr ? 1 : 0;
  });
}

}  // namespace
}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

cudaError_t cuInit(unsigned flags) {
  return DriverCall(__func__,
                    [&] { Require(flags == 0, cudaErrorInvalidValue, "the flags must be 0"); });
}
cudaError_t cuDriverGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cuGetErrorString(cudaError_t error, const char** text) {
  *text = cudaGetErrorString(error);
  return cudaSuccess;
}
cudaError_t cuGetErrorName(cudaError_t error, const char** name) {
  *name = NameInDriver(error);
  return cudaSuccess;
}

cudaError_t cuDeviceGetCount(int* count) {
  return DriverCall(__func__, [&] { Out(count) = VisibleGpus(); });
}
cudaError_t cuDeviceGet(int* device, int gpu) {
  return DriverCall(__func__, [&] { Out(device) = ExistingGpu(gpu); });
}
cudaError_t cuDeviceGetName(char* name, int room, int gpu) {
  return DriverCall(__func__, [&] {
    Require(room > 0, cudaErrorInvalidValue, "the text has no room");
    std::snprintf(&Out(name), static_cast<std::size_t>(room), "%s", PropertiesOf(gpu).name);
  });
}
cudaError_t cuDeviceGetUuid(cudaUUID_t* uuid, int gpu) {
  return DriverCall(__func__, [&] { Out(uuid) = PropertiesOf(gpu).uuid; });
}
cudaError_t cuDeviceGetUuid_v2(cudaUUID_t* uuid, int gpu) { return cuDeviceGetUuid(uuid, gpu); }
cudaError_t cuDeviceGetPCIBusId(char* text, int room, int gpu) {
  return cudaDeviceGetPCIBusId(text, room, gpu);
}
cudaError_t cuDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  return DriverCall(__func__, [&] { Out(value) = AttributeOf(gpu, attribute); });
}
cudaError_t cuDeviceComputeCapability(int* major, int* minor, int gpu) {
  return DriverCall(__func__, [&] {
    Out(major) = PropertiesOf(gpu).major;
    Out(minor) = PropertiesOf(gpu).minor;
  });
}
cudaError_t cuDeviceTotalMem_v2(size_t* bytes, int gpu) {
  return DriverCall(__func__, [&] { Out(bytes) = PropertiesOf(gpu).totalGlobalMem; });
}
cudaError_t cuDeviceCanAccessPeer(int* can, int gpu, int peer) {
  return cudaDeviceCanAccessPeer(can, gpu, peer);
}
cudaError_t cuMemGetInfo_v2(size_t* available, size_t* total) {
  return cudaMemGetInfo(available, total);
}

cudaError_t cuDevicePrimaryCtxRetain(void** context, int gpu) {
  return DriverCall(__func__, [&] { Out(context) = ContextOf(gpu); });
}
cudaError_t cuDevicePrimaryCtxRelease_v2(int gpu) {
  return DriverCall(__func__, [&] { ExistingGpu(gpu); });
}
cudaError_t cuCtxGetCurrent(void** context) {
  return DriverCall(__func__, [&] { Out(context) = ContextOf(CurrentGpu()); });
}
cudaError_t cuCtxSetCurrent(void* context) {
  return DriverCall(__func__, [&] {
    if (context != nullptr)
      CurrentGpu() = ExistingGpu(static_cast<int>(gpu::AddressOf(context) / kContextStep) - 1);
  });
}
cudaError_t cuCtxGetDevice(int* gpu) { return cudaGetDevice(gpu); }
cudaError_t cuCtxGetDevice_v2(int* gpu, void* context) {
  return context == nullptr
             ? cudaGetDevice(gpu)
             : cuDeviceGet(gpu, static_cast<int>(gpu::AddressOf(context) / kContextStep) - 1);
}

cudaError_t cuGetProcAddress_v2(const char* name, void** function, int /*version*/,
                                std::uint64_t /*flags*/, int* status) {
  return FindInDriver("cuGetProcAddress", name, function, status);
}
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, std::uint64_t /*flags*/,
                                    int* status) {
  return FindInDriver(__func__, name, function, status);
}
cudaError_t cudaGetDriverEntryPoint_ptsz(const char* name, void** function, std::uint64_t flags,
                                         int* status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, std::uint64_t flags,
                                             int* status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}
cudaError_t cudaGetDriverEntryPointByVersion_ptsz(const char* name, void** function,
                                                  unsigned /*version*/, std::uint64_t flags,
                                                  int* status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
