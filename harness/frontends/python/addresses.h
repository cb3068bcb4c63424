// Where Python's objects lie, and so what id() gives. Forks would all have the same addresses.
#pragma once

namespace ranktest::internal::python {

// From now on the memory for small objects comes in one piece, from a random address. Huge pages
// can then cover it, which makes forks cheaper.
void MoveObjectMemory();

// For a fork. It also keeps new objects out of the gaps in the memory that it has inherited.
void SetObjectsApart();

}  // namespace ranktest::internal::python
