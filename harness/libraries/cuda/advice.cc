// What a program tells CUDA only to make it faster. That is checked, and changes no result.

#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/streams.h"

namespace ranktest::internal {
namespace {

void RequireManaged(const void* pointer, std::size_t bytes) {
  const Located found = Locate(pointer, bytes);
  if (!found.flaw.empty()) throw CudaError(cudaErrorInvalidValue, "it was given " + found.flaw);
  Require(found.allocation != nullptr && found.allocation->kind == gpu::Allocation::Kind::kManaged,
          cudaErrorInvalidValue, "it needs managed memory");
}

// It still takes its place in the stream.
cudaError_t AdviseInOrder(const char* op, const void* pointer, std::size_t bytes,
                          cudaStream_t stream) {
  return CudaCall(op, [&] {
    RequireManaged(pointer, bytes);
    AddWork(StreamOf(stream), cudaGraphNodeTypeEmpty,
            {gpu::Command::Kind::kWork, op, CallerSite(), {}, [](const gpu::Event& /*own*/) {}});
  });
}

// CUDA 12 has the same name for a function that takes a GPU's number and then the stream, where 13
// has a location, flags of 0 and the stream.
cudaError_t Prefetch(const void* pointer, std::size_t bytes, std::uintptr_t where,
                     cudaStream_t fourth, cudaStream_t fifth, cudaStream_t null_stream) {
  const bool has_location = fourth == nullptr && static_cast<std::uint32_t>(where) - 1 <
                                                     cudaMemLocationTypeHostNumaCurrent;
  const bool is_stream = fifth == cudaStreamLegacy || fifth == cudaStreamPerThread ||
                         TheGpus().FindStream(static_cast<gpu::StreamHandle>(gpu::AddressOf(fifth)),
                                              CurrentGpu()) != nullptr;
  cudaStream_t stream = has_location && is_stream ? fifth : fourth;
  return AdviseInOrder("cudaMemPrefetchAsync", pointer, bytes,
                       stream == nullptr ? null_stream : stream);
}

cudaError_t Accept(const char* op) {
  return CudaCall(op, [] {});
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage)
#define RANKTEST_PREFETCH(Function, name, null_stream)                          \
  cudaError_t Function(const void*, size_t, std::uintptr_t, cudaStream_t,       \
                       cudaStream_t) __asm__(name);                             \
  cudaError_t Function(const void* pointer, size_t bytes, std::uintptr_t where, \
                       cudaStream_t fourth, cudaStream_t fifth) {               \
    return Prefetch(pointer, bytes, where, fourth, fifth, null_stream);         \
  }
RANKTEST_PREFETCH(PrefetchPlainly, "cudaMemPrefetchAsync", nullptr)
RANKTEST_PREFETCH(PrefetchPerThread, "cudaMemPrefetchAsync_ptsz", cudaStreamPerThread)
RANKTEST_PREFETCH(PrefetchToLocation, "cudaMemPrefetchAsync_v2", nullptr)
RANKTEST_PREFETCH(PrefetchToLocationPerThread, "cudaMemPrefetchAsync_v2_ptsz", cudaStreamPerThread)
#undef RANKTEST_PREFETCH
// NOLINTEND(misc-use-internal-linkage)

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

// In CUDA 12, the last is a GPU's number.
cudaError_t cudaMemAdvise(const void* pointer, size_t bytes, cudaMemoryAdvise advice,
                          cudaMemLocation /*location*/) {
  return CudaCall(__func__, [&] {
    RequireManaged(pointer, bytes);
    Require(static_cast<unsigned>(advice) - 1 < cudaMemAdviseUnsetAccessedBy, cudaErrorInvalidValue,
            "there is no such advice");
  });
}

cudaError_t cudaStreamAttachMemAsync(cudaStream_t stream, void* pointer, size_t bytes,
                                     unsigned /*flags*/) {
  return AdviseInOrder("cudaStreamAttachMemAsync", pointer, bytes, stream);
}

cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache /*preference*/) { return Accept(__func__); }

cudaError_t cudaDeviceGetCacheConfig(cudaFuncCache* preference) {
  return CudaCall(__func__, [&] { Out(preference) = cudaFuncCachePreferNone; });
}

// ranktest's headers lack these.
// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {
cudaError_t cudaDeviceSetSharedMemConfig() { return Accept(__func__); }
cudaError_t cudaFuncSetSharedMemConfig() { return Accept(__func__); }
cudaError_t cudaCtxResetPersistingL2Cache() { return Accept(__func__); }
cudaError_t cudaStreamSetAttribute(cudaStream_t stream) {
  return CudaCall(__func__, [&] { StreamOf(stream); });
}
cudaError_t cudaStreamSetAttribute_ptsz(cudaStream_t stream) {
  return cudaStreamSetAttribute(stream);
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
