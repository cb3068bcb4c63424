// Hints to the kernel that make ranks cheaper. Each may be refused, to no harm.
#pragma once

namespace ranktest::internal {

// Moves the heap onto huge pages, so that fork() and exit() have far fewer entries to go through.
// It pays from about the fourth case on.
void CollapseHeap();

// This thread, and those that it starts, no longer take the core from a running thread when they
// wake. Gloo's poller spins on a lock, and would otherwise push out the very thread that holds it.
void RunAsBatch();

}  // namespace ranktest::internal
