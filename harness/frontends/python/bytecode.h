// What can be read off a function's instructions.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

namespace ranktest::internal::python {

struct Instruction {
  int operation;  // From <opcode.h>.
  int argument;
  std::size_t at;    // In units of two bytes.
  std::size_t next;  // Past its caches.
};

// As they were compiled.
std::vector<Instruction> InstructionsOf(PyCodeObject& code);

#if PY_MINOR_VERSION >= 13
// How many values are on the frame's stack before the instruction at that unit.
int StackDepth(PyCodeObject& code, std::size_t at);
#endif

}  // namespace ranktest::internal::python
