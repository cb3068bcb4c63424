// Runs a kernel with a thread for each row of operands, in the interpreter or on a real GPU.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

namespace ranktest::internal::ptx {

using Row = std::array<std::uint64_t, 5>;

bool IsRealGpu();

// The interpreter has one for each set of the processor's instructions.
int WaysToRun();

// Gives what went wrong, if anything.
std::string RunOnRows(const std::string& text, int way, std::span<Row> rows);

}  // namespace ranktest::internal::ptx
