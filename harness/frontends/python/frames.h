// Makes Python's frames the places of reports.
#pragma once

namespace ranktest::internal::python {

void ShowPythonInStacks();

}  // namespace ranktest::internal::python
