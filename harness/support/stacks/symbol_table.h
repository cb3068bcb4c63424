// Names the frames of the ranks' stacks. Ranks are this same program, so its own files serve.
#pragma once

#include <set>

#include "harness/support/stacks/frame.h"

namespace ranktest::internal {

SymbolTable NameStacks(const std::set<RawStack>& stacks);

}  // namespace ranktest::internal
