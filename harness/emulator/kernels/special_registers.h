// The registers that PTX defines itself, such as %tid.
#pragma once

#include <optional>

#include "harness/emulator/kernels/code.h"

namespace ranktest::internal::ptx {

// For those that keep their value. `part` is such as ".x".
std::optional<Preset> SpecialRegister(std::string_view name, std::string_view part);

bool IsClock(std::string_view name);
// Each reading is later than the last, so that a loop that waits for some time ends.
void ReadClock(Warp& warp, const Instruction& instruction);

}  // namespace ranktest::internal::ptx
