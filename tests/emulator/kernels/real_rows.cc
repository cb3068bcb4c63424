#include <cuda_runtime.h>

#include "tests/emulator/kernels/rows.h"

namespace ranktest::internal::ptx {

bool IsRealGpu() { return true; }

int WaysToRun() { return 1; }

std::string RunOnRows(const std::string& text, int /*way*/, std::span<Row> rows) {
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  void* memory = nullptr;
  std::array<void*, 1> arguments{static_cast<void*>(&memory)};
  std::string failure;
  const auto check = [&](cudaError_t error) {
    if (error != cudaSuccess && failure.empty()) failure = cudaGetErrorString(error);
  };
  check(cudaLibraryLoadData(&library, text.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  if (failure.empty()) check(cudaLibraryGetKernel(&kernel, library, "k"));
  if (!failure.empty()) return failure;
  check(cudaMalloc(&memory, rows.size_bytes()));
  check(cudaMemcpy(memory, rows.data(), rows.size_bytes(), cudaMemcpyHostToDevice));
  check(cudaLaunchKernel(kernel, 1, static_cast<unsigned>(rows.size()), arguments.data()));
  check(cudaMemcpy(rows.data(), memory, rows.size_bytes(), cudaMemcpyDeviceToHost));
  check(cudaFree(memory));
  check(cudaLibraryUnload(library));
  return failure;
}

}  // namespace ranktest::internal::ptx
