// Under a schedule, a thread is also held at its operations on files. Between a look at a file and
// the act that relies on it, another rank can then come.
#pragma once

namespace ranktest::internal {

// For the rest of this rank's life, which under a schedule is one case.
void HoldThreadsAtFiles();

}  // namespace ranktest::internal
