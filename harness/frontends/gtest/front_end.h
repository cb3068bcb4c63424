// GoogleTest's words and habits, as far as the runner needs them.
#pragma once

#include "harness/runner/supervisor/front_end.h"

namespace ranktest::internal {

// A main() of ranktest's own may add to it before RUN_ALL_TESTS().
FrontEnd& GoogleTestFrontEnd();

}  // namespace ranktest::internal
