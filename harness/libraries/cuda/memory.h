// The CUDA runtime's memory, and what a pointer of the program's leads to.
#pragma once

#include <cstddef>
#include <string>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {

struct Located {
  // Null for pageable memory of the host, and if there is a flaw.
  std::shared_ptr<gpu::Allocation> allocation;
  std::uintptr_t address = 0;
  // Such as "memory that has been freed". With it goes a place, as in GpuMisused.
  std::string flaw{};
  std::string origin{};
  int origin_site = 0;
  bool overruns = false;

  // As Allocation::Reach().
  char* Reach(std::size_t bytes) const {
    return allocation == nullptr ? gpu::AsPointer(address) : allocation->Reach(address, bytes);
  }
  bool is_on_gpu() const { return allocation != nullptr && allocation->gpu != gpu::kPinned; }
};

Located Locate(const void* pointer, std::size_t bytes);
// For memory that work on `gpu` is to use: pageable memory is a flaw too, and so is another GPU's
// unless `peers` and access to it is enabled.
Located LocateFor(int gpu, const void* pointer, std::size_t bytes, bool peers);

// For memory of a graph, between a launch that has freed it and one that allocates it.
Located OutsideItsTime(const gpu::Allocation& of_graph, std::uintptr_t address);

bool MayUse(int gpu, const gpu::Allocation& allocation);

// These throw CudaError. The first gives null for no bytes.
void* NewMemory(gpu::Allocation::Kind kind, int gpu, std::size_t bytes);
std::shared_ptr<gpu::Allocation> AllocationToFree(const void* pointer, bool pinned);
void FreeMemory(const std::shared_ptr<gpu::Allocation>& allocation);
// Memory in stream order comes and goes as if it were written whole.
gpu::Command UseOfWhole(const char* op, const std::shared_ptr<gpu::Allocation>& allocation);

// All that the program has allocated there through this interface.
void FreeAllMemoryOf(int gpu);

}  // namespace ranktest::internal
