#include "harness/frontends/python/addresses.h"

#include <Python.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <random>

namespace ranktest::internal::python {
namespace {

// The memory since the last move. With no `begin`, the system has not given the place that was
// asked for, and any will do.
std::atomic<std::uintptr_t> begin = 0;
std::atomic<std::uintptr_t> end = 0;

// Python's own function frees it, by munmap().
void* MapArena(void* /*context*/, std::size_t size) {
  // Other sizes are for the stack of frames.
  constexpr std::size_t kOfArena = 1 << 20;
  const bool has_place = size == kOfArena && begin != 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* const place = has_place ? reinterpret_cast<void*>(end.fetch_add(size)) : nullptr;
  void* const arena = mmap(place, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (has_place && arena != place) begin = 0;
  return arena != MAP_FAILED ? arena : nullptr;
}

PyMemAllocatorEx inherited;

// A block in a gap is left unused, and so each gap is met only once.
void* AllocateApart(void* context, std::size_t size) {
  // Larger ones may come from malloc(), since Python's checks of memory add to their size.
  constexpr std::size_t kLargest = 448;
  // Far more than the gaps of an import of torch.
  constexpr int kMostGaps = 1 << 20;
  for (int gaps = 0;; ++gaps) {
    void* const block = inherited.malloc(context, size);
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    if (gaps == kMostGaps) begin = 0;
    if (size == 0 || size > kLargest || block == nullptr || begin == 0 ||
        (address >= begin && address < end))
      return block;
  }
}

}  // namespace

void MoveObjectMemory() {
  // Between the shadow of AddressSanitizer and the program, in steps of a huge page.
  constexpr int kStep = 21;
  constexpr std::uintptr_t kLowest = std::uintptr_t{1} << (45 - kStep);
  std::random_device dice;
  begin = end = std::uniform_int_distribution(kLowest, 2 * kLowest)(dice) << kStep;
  PyObjectArenaAllocator arenas;
  PyObject_GetArenaAllocator(&arenas);
  arenas.alloc = MapArena;
  PyObject_SetArenaAllocator(&arenas);
}

void SetObjectsApart() {
  // With PYTHONMALLOC=malloc there are no arenas.
  if (begin == end) return;
  MoveObjectMemory();
  if (inherited.malloc != nullptr) return;
  PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &inherited);
  PyMemAllocatorEx own = inherited;
  own.malloc = AllocateApart;
  PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &own);
}

}  // namespace ranktest::internal::python
