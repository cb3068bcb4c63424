// What makes ranks cheaper. The kernel may refuse a hint, to no harm.
#pragma once

#include <functional>

namespace ranktest::internal {

// Moves the heap onto huge pages, so that fork() and exit() have far fewer entries to go through.
// Any mapping of which over half is in use counts, as do Python's arenas. It pays from about the
// fourth case on.
void CollapseHeap();

// What forks allocate then lies together at the heap's end. In the holes that imports leave, each
// piece would copy a page of its own, and split the huge one around it.
void FillHolesOfHeap();

// This thread, and those that it starts, no longer take the core from a running thread when they
// wake.
void RunAsBatch();
// The same for only those that `start` starts.
void StartThreadsAsBatch(const std::function<void()>& start);

}  // namespace ranktest::internal
