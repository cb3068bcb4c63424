// An exit that destroys all of the program's static objects, and none of libtorch's. Those take
// several times as long as a small case, and nothing of a test's depends on them.
#pragma once

namespace ranktest::internal {

// From now on exit() ends with `end`, once the static objects of the program and of its own
// libraries are gone. It gets the status, and must not return. A later call replaces it.
void EndExitWith(void (*end)(int status));

// Does now what each process that is forked from this one would have to do for that.
void PrepareEarlyExits();

}  // namespace ranktest::internal
