// Puts the advice of the runner's reports, which speak of C++, into Python's words.
#pragma once

#include <string>

namespace ranktest::internal::python {

// It needs no GIL, which a thread that is stuck or has crashed may hold.
std::string InPythonsWords(const std::string& message);

}  // namespace ranktest::internal::python
