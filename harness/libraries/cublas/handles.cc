// cuBLAS's functions for its handles, and its copies between the host and a GPU.

#include "harness/libraries/cuda/handles.h"

#include "harness/libraries/cublas/calls.h"

namespace ranktest::internal::blas {
namespace {

constexpr int kCublasVersion = 130000;

template <typename T>
Status Get(const char* op, void* handle, T* result, auto Handle::* member) {
  return BlasCall(op, [&] { Out(result, Status::kInvalidValue) = (*HandleOf(handle)).*member; });
}

// With no stream, it is cudaMemcpy2D().
Status CopyMatrix(int rows, int columns, int element, const void* from, int from_step, void* to,
                  int to_step, std::optional<cudaStream_t> stream) {
  if (rows < 0 || columns < 0 || element <= 0 || from_step <= 0 || to_step <= 0)
    return Status::kInvalidValue;
  const auto bytes = [&](int count) {
    return static_cast<std::size_t>(count) * static_cast<std::size_t>(element);
  };
  const auto height = static_cast<std::size_t>(columns);
  const cudaError_t error = stream
                                ? cudaMemcpy2DAsync(to, bytes(to_step), from, bytes(from_step),
                                                    bytes(rows), height, cudaMemcpyDefault, *stream)
                                : cudaMemcpy2D(to, bytes(to_step), from, bytes(from_step),
                                               bytes(rows), height, cudaMemcpyDefault);
  return error == cudaSuccess ? Status::kSuccess : Status::kExecutionFailed;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

Status cublasCreate_v2(void** handle) { return CreateHandle("cublasCreate", handle); }
Status cublasLtCreate(void** handle) { return CreateHandle(__func__, handle); }

// Its manual says that it waits for the GPU.
Status cublasDestroy_v2(void* handle) {
  return BlasCall("cublasDestroy", [&] {
    TheGpus().HostWaits(TheGpus().RecordAll(HandleOf(handle)->gpu), "cublasDestroy");
    DestroyHandle<Handle>(handle);
  });
}
Status cublasLtDestroy(void* handle) { return cublasDestroy_v2(handle); }

Status cublasGetVersion_v2(void* /*handle*/, int* version) {
  return BlasCall("cublasGetVersion",
                  [&] { Out(version, Status::kInvalidValue) = kCublasVersion; });
}
// The major number, the minor one or the patch.
Status cublasGetProperty(int which, int* value) {
  return BlasCall(__func__, [&] {
    Out(value, Status::kInvalidValue) = which == 0 ? kCublasVersion / 10000 : 0;
  });
}
Status cublasLtGetProperty(int which, int* value) { return cublasGetProperty(which, value); }
std::size_t cublasLtGetVersion() { return kCublasVersion; }
std::size_t cublasGetCudartVersion() { return CUDART_VERSION; }
std::size_t cublasLtGetCudartVersion() { return CUDART_VERSION; }

const char* cublasGetStatusName(Status status) { return NameOfStatus(status); }
const char* cublasGetStatusString(Status status) { return NameOfStatus(status); }
const char* cublasLtGetStatusName(Status status) { return NameOfStatus(status); }
const char* cublasLtGetStatusString(Status status) { return NameOfStatus(status); }

// Its manual says that it also goes back to cuBLAS's own workspace.
Status cublasSetStream_v2(void* handle, cudaStream_t stream) {
  return BlasCall("cublasSetStream", [&] {
    HandleOf(handle)->stream = stream;
    HandleOf(handle)->workspace = {};
  });
}
Status cublasGetStream_v2(void* handle, cudaStream_t* stream) {
  return Get("cublasGetStream", handle, stream, &Handle::stream);
}

Status cublasSetWorkspace_v2(void* handle, void* memory, std::size_t bytes) {
  return BlasCall("cublasSetWorkspace", [&] {
    RequireValid(gpu::AddressOf(memory) % 256 == 0, "the workspace must be aligned to 256 bytes");
    HandleOf(handle)->workspace = {memory, NumberType::kUint8, static_cast<std::int64_t>(bytes)};
  });
}

Status cublasSetPointerMode_v2(void* handle, int mode) {
  return BlasCall("cublasSetPointerMode", [&] {
    RequireValid(mode == 0 || mode == 1, "there is no such mode");
    HandleOf(handle)->has_scalars_on_gpu = mode == 1;
  });
}
Status cublasGetPointerMode_v2(void* handle, int* mode) {
  return Get("cublasGetPointerMode", handle, mode, &Handle::has_scalars_on_gpu);
}

Status cublasSetMathMode(void* handle, int mode) {
  return BlasCall(__func__, [&] { HandleOf(handle)->math_mode = mode; });
}
Status cublasGetMathMode(void* handle, int* mode) {
  return Get(__func__, handle, mode, &Handle::math_mode);
}

Status cublasSetAtomicsMode(void* handle, int mode) {
  return BlasCall(__func__, [&] { HandleOf(handle)->atomics_mode = mode; });
}
Status cublasGetAtomicsMode(void* handle, int* mode) {
  return Get(__func__, handle, mode, &Handle::atomics_mode);
}
Status cublasSetSmCountTarget(void* handle) {
  return BlasCall(__func__, [&] { HandleOf(handle); });
}

#define RANKTEST_COPIES(Direction)                                                               \
  Status cublas##Direction##Matrix(int rows, int columns, int element, const void* from,         \
                                   int from_step, void* to, int to_step) {                       \
    return CopyMatrix(rows, columns, element, from, from_step, to, to_step, std::nullopt);       \
  }                                                                                              \
  Status cublas##Direction##MatrixAsync(int rows, int columns, int element, const void* from,    \
                                        int from_step, void* to, int to_step,                    \
                                        cudaStream_t stream) {                                   \
    return CopyMatrix(rows, columns, element, from, from_step, to, to_step, stream);             \
  }                                                                                              \
  Status cublas##Direction##Vector(int count, int element, const void* from, int from_step,      \
                                   void* to, int to_step) {                                      \
    return CopyMatrix(1, count, element, from, from_step, to, to_step, std::nullopt);            \
  }                                                                                              \
  Status cublas##Direction##VectorAsync(int count, int element, const void* from, int from_step, \
                                        void* to, int to_step, cudaStream_t stream) {            \
    return CopyMatrix(1, count, element, from, from_step, to, to_step, stream);                  \
  }
RANKTEST_COPIES(Set)
RANKTEST_COPIES(Get)
#undef RANKTEST_COPIES
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace ranktest::internal::blas
