// Python has a front end of its own, to which ranktest-run hands its scripts.
#pragma once

#include <string>
#include <vector>

namespace ranktest::internal {

// If `program`, which ends `words`, is a .py file or Python itself, this process becomes
// python -m ranktest with the same options. Throws UsageError.
void HandOverIfPython(const std::vector<std::string>& words,
                      const std::vector<std::string>& program);

}  // namespace ranktest::internal
