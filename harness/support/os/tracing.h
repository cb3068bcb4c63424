// A process's side of being debugged.
#pragma once

#include <string>

namespace ranktest::internal {

// Where Yama lets only ancestors attach, lets any process of this user do so.
void AllowAnyTracer();

bool IsTraced();
// The name of the program that traces this process, or nothing.
std::string TracerName();

}  // namespace ranktest::internal
