// What the decoder needs to know of a function's registers before it begins.
#pragma once

#include <optional>
#include <vector>

#include "harness/emulator/kernels/body.h"

namespace ranktest::internal::ptx {

struct RegisterUse {
  U32 writes = 0;
  U32 reads = 0;
  U32 last = 0;  // The last statement that has it.
  // It is first written, and then used with no label, branch or call between. So it can have the
  // place of another such register, and the registers of a warp stay in the processor's cache.
  bool is_brief = false;
  // For an address that is a parameter of the kernel plus offsets, the register of that parameter.
  std::optional<U32> origin{};
};

// By the ids of the registers.
std::vector<RegisterUse> UsesOfRegisters(const Body& body);

}  // namespace ranktest::internal::ptx
