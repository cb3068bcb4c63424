// The interpreter's own struct for a frame, which is not among its public headers.
#pragma once

#include <pybind11/pybind11.h>

// NOLINTNEXTLINE(readability-identifier-naming): Python's name.
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE
