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
  const Allocation* Overrun() const;
  // Carries the changes back. Gives the bytes that were written, and then those that may have been
  // read.
  std::vector<Operand> WriteBack();

 private:
  struct Copy {
    Copy(Allocation& given, std::size_t given_element);

    Allocation* allocation;
    Pages pages;
    std::vector<char> before;
    std::size_t element;
    std::size_t lowest;  // The first byte that a pointer leads to.
  };

  void TranslateWords(std::span<char> bytes, std::size_t element);
  void RestorePointers(Copy& copy) const;
  static Runs Changes(const Copy& copy);

  std::pair<std::uintptr_t, std::uintptr_t> host_bounds_ = TheGpus().HostBounds();
  std::deque<Copy> copies_;
  std::map<const Allocation*, Copy*> by_allocation_;
  std::map<std::uintptr_t, const Copy*, std::greater<>> by_address_;
  std::size_t translated_ = 0;
};

}  // namespace ranktest::internal
