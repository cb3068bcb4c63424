// The frames that a thread runs, from the interpreter's own structs. Nothing here needs the GIL,
// or allocates.
#pragma once

#include <pybind11/pybind11.h>

// NOLINTNEXTLINE(readability-identifier-naming): Python's name.
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE

#include <utility>
#include <vector>

namespace ranktest::internal::python {

// Each of `folders` says whether the files in it are a library's, and the first that fits counts.
// Any other file is the user's.
void SetFoldersOfCode(const std::vector<std::pair<pybind11::str, bool>>& folders);
bool IsOfLibrary(const PyCodeObject& code);

// Of the calling thread. Null if it runs no Python.
_PyInterpreterFrame* InnermostFrame();
// Null for a frame that runs no code of a file yet.
PyCodeObject* CodeOf(_PyInterpreterFrame* frame);

}  // namespace ranktest::internal::python
