// Knows where each living exception was thrown, since by the time of its report that stack is gone.
#pragma once

#include <exception>
#include <string>

#include "harness/support/stacks/frame.h"

namespace ranktest::internal {

// From now on, in this process and not in its children.
void RecordThrows();
// Empty if it is not known.
RawStack StackOfThrow(const std::exception_ptr& exception);

// `stop` is called, with nothing unwound yet, when this thread throws what no frame within `frame`
// will catch. It gets the exception's what(), or null. A null `stop` ends that. It needs libstdc++.
void StopAtUncaughtThrows(const void* frame, void (*stop)(const char* what, const RawStack& stack));

}  // namespace ranktest::internal
