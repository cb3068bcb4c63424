// Dealings with whichever OpenMP library the program has loaded.
#pragma once

#include <sys/types.h>

#include <ctime>

namespace ranktest::internal {

// Whether it is known not to have read its variables yet. LLVM's and Intel's read them on first
// use, and GNU's as it loads.
bool OpenMpIsFresh();

void SetOpenMpThreads(int threads);

// LLVM's and Intel's make a file on first use, which only their destructor removes.
void RemoveOpenMpMarker(pid_t pid);
// Those of this user's processes that have ended. A child that a rank reaps itself is known to
// nobody else.
void RemoveOpenMpMarkersSince(std::time_t start);

}  // namespace ranktest::internal
