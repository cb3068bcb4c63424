// The memory that a kernel's host twin sees. It gets copies, so that what it changes can be told
// from what collectives and other threads write meanwhile.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <span>
#include <vector>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {

class KernelMemory {
 public:
  // Makes each pointer within an argument lead into a copy, and so on for the pointers in those.
  // `element` is the size of the least that a write through them changes.
  void Translate(std::span<char> argument, std::size_t element);

  // One whose end the twin has written past, or null.
  const gpu::Allocation* Overrun() const;
  // The bytes that the twin has written, and then those that it may have read. Call it once.
  gpu::Operands Compare();
  // Carries those changes back.
  void WriteBack() const;

 private:
  struct Copy {
    Copy(std::shared_ptr<gpu::Allocation> given, std::size_t given_element);

    char* data() const { return pages.get(); }

    std::shared_ptr<gpu::Allocation> allocation;
    gpu::Loans loans;
    std::shared_ptr<char> pages;
    std::shared_ptr<const ByteRuns> changes;
    std::vector<char> before;
    std::size_t element;
    std::size_t lowest;  // The first byte that a pointer leads to.
  };

  void TranslateWords(std::span<char> bytes, std::size_t element);
  void RestorePointers(Copy& copy) const;
  static ByteRuns Changes(const Copy& copy);

  std::pair<std::uintptr_t, std::uintptr_t> bounds_ = TheGpus().memory().Bounds();
  std::deque<Copy> copies_;
  std::map<const gpu::Allocation*, Copy*> by_allocation_;
  std::map<std::uintptr_t, const Copy*, std::greater<>> by_address_;
  std::size_t translated_ = 0;
};

}  // namespace ranktest::internal
