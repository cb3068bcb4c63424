// Gives a set another order on each rank, if real ranks could have that: see hashes.h.
//
// Just before Python first goes through such a set, its table is laid out anew. It stays a plain
// set, whose order is then the same for all who read it.
#pragma once

namespace ranktest::internal::python {

// Stands before each of Python's ways to go through a set. Call it before the user's code is
// loaded.
void WatchSets();

}  // namespace ranktest::internal::python
