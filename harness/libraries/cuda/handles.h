// The pointers by which the program names objects of NVIDIA's libraries. None is given out twice.
#pragma once

#include <atomic>

#include "harness/libraries/cuda/errors.h"
#include "harness/support/base/handle_table.h"

namespace ranktest::internal {

inline std::uintptr_t NewCudaHandle() {
  static std::atomic<std::uintptr_t> last{0};
  return last += 16;
}
template <typename T>
using CudaHandles = BasicHandleTable<T, std::uintptr_t, NewCudaHandle>;

template <typename Handle, typename T>
Handle NewHandle(std::shared_ptr<T> object) {
  return reinterpret_cast<Handle>(gpu::AsPointer(CudaHandles<T>::Get().Add(std::move(object))));
}

// These two throw `code` unless the handle is that of a live T.
template <typename T, typename Code = cudaError_t>
std::shared_ptr<T> ObjectOf(const void* handle, Code code = cudaErrorInvalidValue) {
  std::shared_ptr<T> object = CudaHandles<T>::Get().Find(gpu::AddressOf(handle));
  Require(object != nullptr, code, "it was given a handle that was destroyed, or never created");
  return object;
}
template <typename T, typename Code = cudaError_t>
void DestroyHandle(const void* handle, Code code = cudaErrorInvalidValue) {
  ObjectOf<T>(handle, code);
  CudaHandles<T>::Get().Take(gpu::AddressOf(handle));
}

}  // namespace ranktest::internal
