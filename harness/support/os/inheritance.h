// What a forked process shares with the one that it is a copy of. The destructors of the copied
// objects would take all of it away from the original, and from its later copies.
#pragma once

#include <sys/types.h>

#include <vector>

namespace ranktest::internal {

struct Inheritance {
  std::vector<int> descriptors;
  std::vector<pid_t> children;
};

// That of this process's forks. Call it before the first.
Inheritance ListInheritance();

// From now on the calling thread, and what it starts, cannot remove a file, signal one of the
// children, or shut down or unlock one of the descriptors. Such a call does nothing, and succeeds.
// False if the kernel refuses.
bool SpareInheritance(const Inheritance& inheritance);

}  // namespace ranktest::internal
