// What the source file calls that ranktest_distribute() adds to a program.
#pragma once

#include <vector>

namespace ranktest::detail {

// Puts the program's plain tests on ranks, at these sizes or, with none, at the run's.
bool DistributePlainTests(const std::vector<int>& world_sizes);

}  // namespace ranktest::detail
