// What a running frame of Python 3.13 does not record.
#pragma once

#include <pybind11/pybind11.h>

namespace ranktest::internal::python {

// How many values are on the frame's stack before the instruction at that unit of two bytes.
int StackDepth(PyCodeObject& code, std::size_t at);

}  // namespace ranktest::internal::python
