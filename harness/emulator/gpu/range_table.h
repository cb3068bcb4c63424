// Ranges of addresses that can be searched with no lock and no allocation. Stand-ins for functions
// such as write() need that, since a signal's handler may call them at any moment.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace ranktest::internal::gpu {

// One thread at a time may change it, while any number call Find().
class RangeTable {
 public:
  // Returns what Remove() takes.
  std::size_t Add(std::uintptr_t begin, std::uintptr_t end, std::uintptr_t note);
  void Remove(std::size_t slot);

  // The note of a range that meets these bytes, if that has one of these `bits`. Otherwise 0.
  std::uintptr_t Find(std::uintptr_t begin, std::size_t bytes,
                      std::uintptr_t bits = UINTPTR_MAX) const;

 private:
  struct Range {
    std::atomic<std::uintptr_t> begin;
    std::atomic<std::uintptr_t> end;  // 0 in a free slot.
    std::atomic<std::uintptr_t> note;

    void Set(std::uintptr_t new_begin, std::uintptr_t new_end, std::uintptr_t new_note);
  };

  // Each is twice as long as the one before, which stays for readers that still use it.
  std::vector<std::vector<Range>> arrays_;
  std::vector<std::size_t> free_;
  std::atomic<Range*> ranges_{nullptr};
  std::atomic<std::size_t> count_{0};
  // Around all ranges so far, so that most buffers need no search.
  std::atomic<std::uintptr_t> lowest_{UINTPTR_MAX};
  std::atomic<std::uintptr_t> highest_{0};
};

}  // namespace ranktest::internal::gpu
