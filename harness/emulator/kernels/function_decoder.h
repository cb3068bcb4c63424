// Decodes one function: it gives its registers and variables their places, looks up the names of
// each statement, and handles branches and calls.
#pragma once

#include <map>
#include <optional>

#include "harness/emulator/kernels/body.h"
#include "harness/emulator/kernels/builder.h"

namespace ranktest::internal::ptx {

// What the functions of one kernel have in common.
struct Linkage {
  const Module& module;
  Builder builder;
  std::map<const Variable*, U32> shared_offsets{};
  std::map<std::string, U32> lines{{"", 0}};
};

// `routine` is its index among the kernel's, unless it is the kernel itself. Throws Damaged.
void DecodeFunction(Linkage& linkage, const Function& function, const Body& body,
                    std::optional<U32> routine);

}  // namespace ranktest::internal::ptx
