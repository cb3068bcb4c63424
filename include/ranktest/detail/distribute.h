// What the source file calls that ranktest_distribute() adds to a program.
#pragma once

#include <vector>

namespace ranktest::detail {

// Puts the program's plain tests on ranks, at these sizes and with so many GPUs each. With no
// sizes, or 0 GPUs, they get the run's.
bool DistributePlainTests(const std::vector<int>& world_sizes, int gpus);

}  // namespace ranktest::detail
