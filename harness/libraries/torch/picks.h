// Which elements of its first argument an op picks by an index or a mask.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include <ATen/core/function_schema.h>

#include "harness/runner/calls/byte_region.h"

namespace ranktest::internal {

// Null if it cannot tell. `self` is that argument on its own device, and `views`
// are all of them as the CPU's kernel gets them. It keeps a copy of the index.
std::shared_ptr<const std::function<ByteRuns()>> FinderOfPicks(const c10::FunctionSchema& schema,
                                                               const c10::IValue& self,
                                                               std::span<const c10::IValue> views);

}  // namespace ranktest::internal
