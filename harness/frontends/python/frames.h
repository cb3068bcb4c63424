// Makes Python's frames the places of reports.
#pragma once

#include <pybind11/pybind11.h>

#include <utility>
#include <vector>

namespace ranktest::internal::python {

// Each of `folders` says whether the files in it are a library's, and the first that fits counts.
// Any other file is the user's.
void ShowPythonInStacks(const std::vector<std::pair<pybind11::str, bool>>& folders);

}  // namespace ranktest::internal::python
