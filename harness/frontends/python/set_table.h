// Lays the entries of a set out anew, so that Python finds each of them, but in another order.
#pragma once

#include <pybind11/pybind11.h>

#include <span>
#include <vector>

namespace ranktest::internal::python {

inline bool IsInUse(const setentry& entry) { return entry.key != nullptr && entry.hash != -1; }

// A table whose order follows from the hashes alone, and not from how the set came about.
std::vector<setentry> LaidOutByHashes(std::span<const setentry> table);

// A larger table, in which the entry number `moved` of the old order has another place. `removed`
// is what Python leaves of a removed entry. Empty in the rare case that there is no such table.
std::vector<setentry> Rearranged(std::span<const setentry> table, std::size_t moved,
                                 const setentry& removed);

}  // namespace ranktest::internal::python
