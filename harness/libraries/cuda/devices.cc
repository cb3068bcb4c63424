#include "harness/libraries/cuda/devices.h"

#include <cuda_profiler_api.h>

#include <climits>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/streams.h"
#include "harness/libraries/cuda/variables.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

void SetPeerAccess(int peer, bool enabled, cudaError_t if_unchanged) {
  Require(ExistingGpu(peer) != CurrentGpu(), cudaErrorInvalidDevice, "a GPU is not its own peer");
  Require(TheGpus().SetPeerAccess(CurrentGpu(), peer, enabled), if_unchanged, "nothing changes");
}

struct SetLimits {
  std::mutex mutex;
  std::map<std::pair<int, cudaLimit>, std::size_t> by_gpu;
};

void SetLimit(int gpu, cudaLimit limit, std::size_t value) {
  LimitOf(gpu, limit);
  auto& limits = OfThisCase<SetLimits>();
  const std::scoped_lock lock(limits.mutex);
  limits.by_gpu[{gpu, limit}] = value;
}

void WaitForCurrentGpu(const char* op) {
  RequireNoCaptureOn(CurrentGpu());
  TheGpus().HostWaits(TheGpus().RecordAll(CurrentGpu()), op);
}

}  // namespace

cudaDeviceProp PropertiesOf(int gpu) {
  const int identity = GpuIdentity(ExistingGpu(gpu));
  cudaDeviceProp own{};
  std::strcpy(own.name, kNameOfGpu);
  own.uuid = UuidOf(identity);
  own.pciBusID = 1 + identity % kMaxEmulatedGpus;
  own.totalGlobalMem = TheGpus().memory().UsageOf(gpu).size;
  own.major = 8;
  own.warpSize = 32;
  own.multiProcessorCount = 108;
  own.maxThreadsPerBlock = own.maxThreadsDim[0] = own.maxThreadsDim[1] = 1024;
  own.maxThreadsDim[2] = 64;
  own.maxGridSize[0] = INT_MAX;
  own.maxGridSize[1] = own.maxGridSize[2] = 65535;
  own.maxThreadsPerMultiProcessor = 2048;
  own.regsPerBlock = own.regsPerMultiprocessor = 65536;
  own.memPitch = INT_MAX;
  own.totalConstMem = std::size_t{64} << 10;
  own.sharedMemPerBlock = std::size_t{48} << 10;
  own.sharedMemPerBlockOptin = std::size_t{163} << 10;
  own.sharedMemPerMultiprocessor = std::size_t{164} << 10;
  own.memoryBusWidth = 5120;
  own.l2CacheSize = 40 << 20;
  own.asyncEngineCount = 2;
  own.canMapHostMemory = own.concurrentKernels = own.unifiedAddressing = 1;
  own.streamPrioritiesSupported = own.managedMemory = own.concurrentManagedAccess = 1;
  own.memoryPoolsSupported = own.cooperativeLaunch = 1;
  return own;
}

int AttributeOf(int gpu, cudaDeviceAttr attribute) {
  const cudaDeviceProp own = PropertiesOf(gpu);
  const std::map<cudaDeviceAttr, int> values{
      {cudaDevAttrMaxThreadsPerBlock, own.maxThreadsPerBlock},
      {cudaDevAttrMaxBlockDimX, own.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, own.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, own.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, own.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, own.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, own.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, own.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, own.sharedMemPerBlockOptin},
      {cudaDevAttrTotalConstantMemory, own.totalConstMem},
      {cudaDevAttrMaxPitch, own.memPitch},
      {cudaDevAttrMaxRegistersPerBlock, own.regsPerBlock},
      {cudaDevAttrClockRate, kClockRate},
      {cudaDevAttrTextureAlignment, 512},
      {cudaDevAttrHostRegisterSupported, 1},
      {cudaDevAttrCanUseHostPointerForRegisteredMem, 1},
      {cudaDevAttrGpuOverlap, 1},
      {cudaDevAttrKernelExecTimeout, 0},
      {cudaDevAttrIntegrated, own.integrated},
      {cudaDevAttrComputeMode, cudaComputeModeDefault},
      {cudaDevAttrEccEnabled, own.ECCEnabled},
      {cudaDevAttrTccDriver, own.tccDriver},
      {cudaDevAttrMemoryClockRate, kMemoryClockRate},
      {cudaDevAttrGlobalMemoryBusWidth, own.memoryBusWidth},
      {cudaDevAttrL2CacheSize, own.l2CacheSize},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, own.sharedMemPerMultiprocessor},
      {cudaDevAttrMaxRegistersPerMultiprocessor, own.regsPerMultiprocessor},
      {cudaDevAttrPageableMemoryAccess, own.pageableMemoryAccess},
      {cudaDevAttrCooperativeLaunch, own.cooperativeLaunch},
      {cudaDevAttrMaxBlocksPerMultiprocessor, kMostBlocksPerMultiprocessor},
      {cudaDevAttrReservedSharedMemoryPerBlock, 0},
      {cudaDevAttrWarpSize, own.warpSize},
      {cudaDevAttrMultiProcessorCount, own.multiProcessorCount},
      {cudaDevAttrMaxThreadsPerMultiProcessor, own.maxThreadsPerMultiProcessor},
      {cudaDevAttrCanMapHostMemory, own.canMapHostMemory},
      {cudaDevAttrConcurrentKernels, own.concurrentKernels},
      {cudaDevAttrPciBusId, own.pciBusID},
      {cudaDevAttrPciDeviceId, own.pciDeviceID},
      {cudaDevAttrPciDomainId, own.pciDomainID},
      {cudaDevAttrAsyncEngineCount, own.asyncEngineCount},
      {cudaDevAttrUnifiedAddressing, own.unifiedAddressing},
      {cudaDevAttrComputeCapabilityMajor, own.major},
      {cudaDevAttrComputeCapabilityMinor, own.minor},
      {cudaDevAttrStreamPrioritiesSupported, own.streamPrioritiesSupported},
      {cudaDevAttrManagedMemory, own.managedMemory},
      {cudaDevAttrConcurrentManagedAccess, own.concurrentManagedAccess},
      {cudaDevAttrMemoryPoolsSupported, own.memoryPoolsSupported}};
  Require(static_cast<unsigned>(attribute) - 1 < cudaDevAttrMax - 1, cudaErrorInvalidValue,
          "there is no such attribute");
  return values.contains(attribute) ? values.at(attribute) : 0;
}

cudaUUID_t UuidOf(int identity) {
  cudaUUID_t uuid{};
  std::snprintf(uuid.bytes, sizeof uuid.bytes, "gpu%d", identity);
  return uuid;
}

// It is "[domain:]bus:device[.function]".
int IndexOfPciBusId(const std::string& text) {
  const std::vector<std::string> parts = Split(text, ':');
  return parts.size() < 2
             ? -1
             : static_cast<int>(std::strtol(parts[parts.size() - 2].c_str(), nullptr, 16)) - 1;
}

std::size_t LimitOf(int gpu, cudaLimit limit) {
  const std::map<cudaLimit, std::size_t> defaults{
      {cudaLimitStackSize, 1 << 10},        {cudaLimitPrintfFifoSize, 1 << 20},
      {cudaLimitMallocHeapSize, 8 << 20},   {cudaLimitDevRuntimePendingLaunchCount, 2048},
      {cudaLimitMaxL2FetchGranularity, 64}, {cudaLimitPersistingL2CacheSize, 0}};
  Require(defaults.contains(limit), cudaErrorUnsupportedLimit, "this limit is not emulated");
  auto& limits = OfThisCase<SetLimits>();
  const std::scoped_lock lock(limits.mutex);
  return limits.by_gpu.try_emplace({gpu, limit}, defaults.at(limit)).first->second;
}

int ExistingGpu(int gpu) {
  if (gpu >= 0 && gpu < VisibleGpus()) return gpu;
  throw CudaError(cudaErrorInvalidDevice, "there is no GPU " + std::to_string(gpu) + " among the " +
                                              std::to_string(VisibleGpus()) +
                                              " that the rank sees. Gpus(n) gives it more");
}

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaRuntimeGetVersion(int* version) {
  if (version == nullptr) return cudaErrorInvalidValue;
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  if (count != nullptr) *count = 0;
  return CudaCall(__func__, [&] { Out(count) = VisibleGpus(); });
}

cudaError_t cudaGetDevice(int* gpu) {
  return CudaCall(__func__, [&] { Out(gpu) = CurrentGpu(); });
}

cudaError_t cudaSetDevice(int gpu) {
  return CudaCall(__func__, [&] { CurrentGpu() = ExistingGpu(gpu); });
}

// They say how the host waits, which changes no result.
cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return CudaCall(__func__,
                  [&] { Require(flags <= 0xff, cudaErrorInvalidValue, "unknown flags"); });
}

cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  return CudaCall(__func__, [&] { Out(flags) = cudaDeviceMapHost; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  return CudaCall(__func__, [&] { Out(properties) = PropertiesOf(gpu); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  return CudaCall(__func__, [&] { Out(value) = AttributeOf(gpu, attribute); });
}

cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  return CudaCall(__func__, [&] { Out(value) = LimitOf(CurrentGpu(), limit); });
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  return CudaCall(__func__, [&] { SetLimit(CurrentGpu(), limit, value); });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int room, int gpu) {
  return CudaCall(__func__, [&] {
    Require(room > 0, cudaErrorInvalidValue, "the text has no room");
    std::snprintf(&Out(text), static_cast<std::size_t>(room), "0000:%02X:00.0",
                  static_cast<unsigned>(PropertiesOf(gpu).pciBusID));
  });
}

cudaError_t cudaDeviceGetByPCIBusId(int* gpu, const char* text) {
  return CudaCall(__func__,
                  [&] { Out(gpu) = ExistingGpu(VisibleGpuAt(IndexOfPciBusId(&Out(text)))); });
}

cudaError_t cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr attribute, int gpu, int peer) {
  return CudaCall(__func__, [&] {
    Require(ExistingGpu(gpu) != ExistingGpu(peer), cudaErrorInvalidDevice,
            "a GPU is not its own peer");
    Out(value) = attribute == cudaDevP2PAttrAccessSupported ||
                         attribute == cudaDevP2PAttrNativeAtomicSupported
                     ? 1
                     : 0;
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return CudaCall(__func__, [&] {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -1;
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int gpu, int peer) {
  return CudaCall(__func__, [&] { Out(can) = ExistingGpu(gpu) == ExistingGpu(peer) ? 0 : 1; });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return CudaCall(__func__, [&] {
    Require(flags == 0, cudaErrorInvalidValue, "the flags must be 0");
    SetPeerAccess(peer, true, cudaErrorPeerAccessAlreadyEnabled);
  });
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return CudaCall(__func__, [&] { SetPeerAccess(peer, false, cudaErrorPeerAccessNotEnabled); });
}

cudaError_t cudaDeviceSynchronize() {
  return CudaCall(__func__, [] { WaitForCurrentGpu("cudaDeviceSynchronize"); });
}

cudaError_t cudaDeviceReset() {
  cudaDeviceSynchronize();
  ForgetLastingError(CurrentGpu());
  cudaGetLastError();
  return CudaCall(__func__, [] {
    ForgetVariablesOf(CurrentGpu());
    FreeAllMemoryOf(CurrentGpu());
    DestroyStreamsAndEventsOf(CurrentGpu());
    for (int peer = 0; peer < VisibleGpus(); ++peer)
      TheGpus().SetPeerAccess(CurrentGpu(), peer, false);
  });
}

cudaError_t cudaProfilerStart() {
  return CudaCall(__func__, [] {});
}
cudaError_t cudaProfilerStop() {
  return CudaCall(__func__, [] {});
}
