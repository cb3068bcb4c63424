// A process's side of being debugged.
#pragma once

namespace ranktest::internal {

// Where Yama lets only ancestors attach, lets any process of this user do so.
void AllowAnyTracer();

bool IsTraced();

}  // namespace ranktest::internal
