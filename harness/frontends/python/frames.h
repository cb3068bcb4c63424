// Makes Python's frames the places of reports.
#pragma once

#include <pybind11/pybind11.h>

#include <utility>
#include <vector>

namespace ranktest::internal::python {

// Each of `folders` says whether the files in it are a library's, and the first that fits counts.
// Any other file is the user's.
void ShowPythonInStacks(const std::vector<std::pair<pybind11::str, bool>>& folders);

// The name of a file, which is borrowed, and a line.
using Line = std::pair<PyObject*, int>;

// The line that is running, and those that have handed `object` down to it, as far as they are the
// user's. There are none within a __hash__(), whose result only a dict or a set sees.
std::vector<Line> LinesThatUse(const PyObject* object);

}  // namespace ranktest::internal::python
