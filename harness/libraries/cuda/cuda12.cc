// What code calls that was compiled with the headers of CUDA 12, where those differ from 13's.

#include <array>
#include <cstddef>
#include <cstring>

#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/errors.h"

namespace ranktest::internal {
namespace {

// The struct has fields that 13 has dropped. The offsets were measured with the headers of 12.9.
std::array<char, 1032> AsInCuda12(const cudaDeviceProp& properties) {
  struct Stretch {
    std::size_t begin;
    std::size_t end;
    std::size_t in_cuda12;
  };
  using Of = cudaDeviceProp;
  constexpr std::array kStretches{
      Stretch{0, offsetof(Of, multiProcessorCount), 0},
      Stretch{offsetof(Of, multiProcessorCount), offsetof(Of, integrated), 388},
      Stretch{offsetof(Of, integrated), offsetof(Of, unused2), 396},
      Stretch{offsetof(Of, concurrentKernels), offsetof(Of, memoryBusWidth), 576},
      Stretch{offsetof(Of, memoryBusWidth), offsetof(Of, unused4), 612},
      Stretch{offsetof(Of, sharedMemPerMultiprocessor), offsetof(Of, unused5), 640},
      Stretch{offsetof(Of, pageableMemoryAccess), offsetof(Of, sharedMemPerBlockOptin), 672},
      Stretch{offsetof(Of, sharedMemPerBlockOptin), offsetof(Of, unused8), 696}};
  std::array<char, 1032> bytes{};
  for (const auto& [begin, end, to] : kStretches)
    std::memcpy(&bytes.at(to), reinterpret_cast<const char*>(&properties) + begin, end - begin);
  // clockRate, deviceOverlap and memoryClockRate.
  for (const auto& [to, value] :
       {std::pair<std::size_t, int>(348, kClockRate), {384, 1}, {608, kMemoryClockRate}})
    std::memcpy(&bytes.at(to), &value, sizeof value);
  return bytes;
}

}  // namespace
}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

cudaError_t cudaGetDeviceProperties_v2(std::array<char, 1032>* properties, int gpu) {
  return CudaCall("cudaGetDeviceProperties",
                  [&] { Out(properties) = AsInCuda12(PropertiesOf(gpu)); });
}

cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                        unsigned long long* id, cudaGraph_t* graph,
                                        const cudaGraphNode_t** leaders, size_t* count) {
  return cudaStreamGetCaptureInfo(stream, status, id, graph, leaders, nullptr, count);
}

cudaError_t cudaStreamGetCaptureInfo_v2_ptsz(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                             unsigned long long* id, cudaGraph_t* graph,
                                             const cudaGraphNode_t** leaders, size_t* count) {
  return cudaStreamGetCaptureInfo_v2(stream == nullptr ? cudaStreamPerThread : stream, status, id,
                                     graph, leaders, count);
}

cudaError_t cudaStreamGetCaptureInfo_v3(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                        unsigned long long* id, cudaGraph_t* graph,
                                        const cudaGraphNode_t** leaders,
                                        const cudaGraphEdgeData** edges, size_t* count) {
  return cudaStreamGetCaptureInfo(stream, status, id, graph, leaders, edges, count);
}

cudaError_t cudaMemAdvise_v2(const void* pointer, size_t bytes, cudaMemoryAdvise advice,
                             cudaMemLocation location) {
  return cudaMemAdvise(pointer, bytes, advice, location);
}

cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }

cudaError_t cudaEventElapsedTime_v2(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
