// How the functions of the C interfaces fail: they throw within, and return a code at the edge.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {

template <typename Code>
struct ApiError : std::runtime_error {
  ApiError(Code given, const std::string& why) : std::runtime_error(why), code(given) {}
  Code code;
};
using CudaError = ApiError<cudaError_t>;

// A kernel's. Once a call has returned it, so does each later one on that GPU, until a reset.
struct LastingError : CudaError, ReportedFailure {
  LastingError(cudaError_t given, const std::string& why, int on)
      : CudaError(given, why), gpu(on) {}
  int gpu;
};
void ForgetLastingError(int gpu);
// The calling thread's.
cudaError_t& LastCudaError();

// Reports the misuse, and throws.
[[noreturn]] void RefuseWork(cudaError_t code, GpuMisused misused);

template <typename Code>
void Require(bool holds, Code code, const char* otherwise) {
  if (!holds) throw ApiError<Code>(code, otherwise);
}

// Where a result is to go.
template <typename T, typename Code = cudaError_t>
T& Out(T* pointer, Code code = cudaErrorInvalidValue) {
  Require(pointer != nullptr, code, "the pointer for a result is null");
  return *pointer;
}

// Runs the body of the function `name`, unless there is no GPU. An error becomes the last one, and
// its reason goes to the rank's output.
cudaError_t CudaCall(const char* name, const std::function<void()>& body);
void PrintReason(const char* function, const char* error, const char* why);

// The same for a library above the runtime, whose body throws its own codes too. An error of the
// runtime's becomes `failed`, or with no GPU `absent`.
template <typename Code>
Code LibraryCall(const char* name, const std::function<void()>& body, const char* (*text_of)(Code),
                 Code failed, Code absent) {
  Code code{};
  const cudaError_t error = CudaCall(name, [&] {
    try {
      body();
    } catch (const ApiError<Code>& own) {
      PrintReason(name, text_of(code = own.code), own.what());
    }
  });
  if (error == cudaSuccess) return code;
  return error == cudaErrorNoDevice ? absent : failed;
}

}  // namespace ranktest::internal
