// The addresses that the program gets for memory of the emulated GPUs, and for pinned memory.
//
// They are taken in turn from large mappings, of which Linux allows a process only 65,530. None is
// given out again soon, so a pointer to freed memory leads to no other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>

namespace ranktest::internal::gpu {

inline std::uintptr_t AddressOf(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
// NOLINTNEXTLINE(performance-no-int-to-ptr)
inline char* AsPointer(std::uintptr_t address) { return reinterpret_cast<char*>(address); }

std::size_t PageSize();
inline std::uintptr_t RoundUp(std::uintptr_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

// Zeroed pages that cost nothing until they are touched. A page after them is out of reach. Throws
// std::bad_alloc.
std::shared_ptr<char> MapPages(std::size_t bytes);
// Whether any of those has been read or written.
bool AreTouched(char* pages, std::size_t bytes);

// What the program may do through its pointers.
enum class Rights : std::uint8_t { kNone, kRead, kAll };
// For whole pages of a shared space.
void Protect(std::uintptr_t begin, std::uintptr_t end, Rights rights);

// Not thread-safe.
class AddressSpace {
 public:
  enum class Kind : std::uint8_t {
    kOfGpus,  // Host code that follows a pointer gets a SIGSEGV. The bytes lie elsewhere.
    kShared,  // Each range has pages of its own, which are mapped a second time for the emulation.
  };
  struct Range {
    std::uintptr_t begin;
    char* data;  // That second mapping, or null.
    std::shared_ptr<void> keeper;
  };

  explicit AddressSpace(Kind kind) : kind_(kind) {}

  // The end of a range is never the beginning of another. Throws std::bad_alloc.
  Range Take(std::size_t bytes);
  // Whether it lies in one of the mappings that were made last.
  bool IsRecent(std::uintptr_t address) const;
  // The next range is in a new mapping. A fork needs that, since it shares the pages of the old.
  void Leave() { left_ = 0; }

 private:
  struct Mapping;

  Kind kind_;
  std::deque<std::shared_ptr<Mapping>> recent_;
  std::size_t left_ = 0;  // In the last of those.
};

}  // namespace ranktest::internal::gpu
